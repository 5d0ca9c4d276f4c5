package main

import (
	"cmp"
	"errors"
	"os"
	"strings"

	"github.com/biscuit-auth/biscuit-go/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	"github.com/multiformats/go-multiaddr"
)

// It holds one router, and serves mcp://calc, mcp://work and a2a://agent within a Go node's limits.
type member struct {
	*node
	router peer.AddrInfo
	bodies *bodies
	limits *limits
	// A call of the tool "wait" reports on the first, and answers with what comes on the second.
	waiting, released chan any
}

func runMember() {
	m := &member{node: newNode("mesh:role:node", listenAddresses()), bodies: newBodies(), limits: newLimits()}
	m.waiting, m.released = make(chan any, 64), make(chan any)
	m.SetStreamHandler(mcpProtocol, m.answerMCP)
	backend := m.serveHTTP()
	if os.Getenv("AGENTMESH_HOLE_PUNCHING") != "" {
		// The usual option waits for a public address, which loopback never gives.
		identifier := m.Host.(interface{ IDService() identify.IDService }).IDService()
		must(holepunch.NewService(m.Host, identifier, m.Addrs))
	}

	address := cmp.Or(os.Getenv("GO_PEER_ROUTER"), string(controlPlane("/info", nil).bytes(4)))
	m.router = *must(peer.AddrInfoFromString(address))
	check(m.Connect(background, m.router))
	check(m.handshake(m.router.ID))
	reservation := must(client.Reserve(background, m.Host, m.router))
	circuit := address + "/p2p-circuit/p2p/" + m.ID().String()
	for _, name := range []string{"calc", "work"} {
		stream := must(m.NewStream(background, m.router.ID, directoryProtocol))
		service := "mcp://" + name
		check(writeFrame(stream, encode(1, encode(1, directoryKey("mesh:service:mcp:"+name), 2, circuit, 4, service))))
		must(readFrame(stream))
	}

	serveCommands(reply{
		"sdk": "go", "peer_id": m.ID(), "backend": backend, "routers": []reply{{"addr": address}},
		"reservation": reply{"addresses": len(reservation.Addrs), "seconds": reservation.LimitDuration.Seconds()},
	}, m.answer)
}

func (m *member) answer(asked command) (reply, error) {
	switch asked.Cmd {
	case "accept", "sync":
		return reply{}, nil
	case "narrow":
		return reply{"token": must(narrow(must(biscuit.Unmarshal(m.token)), asked.Body).Serialize())}, nil
	case "limits":
		return m.limits.report(), nil
	case "waiting":
		<-m.waiting
		return reply{}, nil
	case "release":
		m.released <- "released"
		return reply{}, nil
	case "cancelled":
		<-m.bodies.cancelled
		return reply{}, nil
	}
	to, err := peer.Decode(asked.Addr)
	if err != nil {
		return nil, err
	}
	if asked.Cmd == "connections" {
		addresses := []string{}
		for _, connection := range m.Network().ConnsToPeer(to) {
			addresses = append(addresses, connection.RemoteMultiaddr().String())
		}
		return reply{"addresses": addresses}, nil
	}
	m.Network().(*swarm.Swarm).Backoff().Clear(to)
	circuit := multiaddr.StringCast("/p2p/" + m.router.ID.String() + "/p2p-circuit")
	if err := m.Connect(background, peer.AddrInfo{ID: to, Addrs: []multiaddr.Multiaddr{circuit}}); err != nil {
		return nil, err
	}
	switch asked.Cmd {
	case "auth":
		return reply{"peer_id": to}, m.handshake(to)
	case "call":
		return m.callTool(to, asked)
	case "call_over_http":
		return m.callToolOverHTTP(to, asked)
	case "download":
		return reply{"value": m.download(to, asked.Count)}, nil
	case "load":
		return reply{"value": m.load(to, asked.Count)}, nil
	case "http":
		return m.request(to, "/"+strings.Replace(asked.Service, "://", "/", 1)+asked.Path, asked)
	}
	return nil, errors.New("unknown command")
}
