package main

import (
	"context"
	"crypto/ed25519"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/libp2p/go-libp2p"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/net/conngater"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/multiformats/go-multiaddr"
)

const highWatermark = 4000

type router struct {
	*node
	gater *conngater.BasicConnectionGater
	// By key, then by provider: the encoded record.
	records  map[string]map[peer.ID][]byte
	reserved map[peer.ID]int
}

func runRouter() {
	r := &router{gater: must(conngater.NewBasicConnectionGater(nil)), records: map[string]map[peer.ID][]byte{}, reserved: map[peer.ID]int{}}
	r.node = newNode("mesh:role:router",
		listenAddresses(),
		libp2p.ConnectionGater(r.gater),
		libp2p.ConnectionManager(must(connmgr.NewConnManager(highWatermark*85/100, highWatermark, connmgr.WithGracePeriod(time.Minute)))),
		libp2p.ResourceManager(&network.NullResourceManager{}),
	)
	r.Network().Notify(&network.NotifyBundle{DisconnectedF: func(net network.Network, conn network.Conn) {
		if len(net.ConnsToPeer(conn.RemotePeer())) == 0 {
			r.forget(conn.RemotePeer())
		}
	}})
	must(relay.New(r.Host, relay.WithACL(r), relay.WithResources(relayResources())))
	r.SetStreamHandler(directoryProtocol, r.answerDirectory)
	gossip := must(pubsub.NewGossipSub(background, r, pubsub.WithMessageSignaturePolicy(pubsub.StrictSign)))
	check(gossip.RegisterTopicValidator(eventsTopic, r.applyEvent))
	must(must(gossip.Join(eventsTopic)).Subscribe())

	// QUIC first, for the members that have it.
	addresses := must(peer.AddrInfoToP2pAddrs(&peer.AddrInfo{ID: r.ID(), Addrs: r.Addrs()}))
	slices.SortFunc(addresses, func(a, b multiaddr.Multiaddr) int { return b.Compare(a) })
	r.lease(addresses, 900)
	serveCommands(reply{"peer_id": r.ID(), "addresses": addresses}, func(asked command) (reply, error) {
		if asked.Cmd == "drain" {
			r.lease(addresses, 0)
			r.drain()
		}
		r.mutex.Lock()
		defer r.mutex.Unlock()
		return reply{"handshakes": counts(r.accepted), "reservations": counts(r.reserved), "subscribers": gossip.ListPeers(eventsTopic)}, nil
	})
}

// An hour to a circuit and no byte cap, unless AGENTMESH_CIRCUIT_BYTES sets one.
func relayResources() relay.Resources {
	resources := relay.DefaultResources()
	resources.MaxReservations, resources.MaxReservationsPerASN = highWatermark, highWatermark
	resources.MaxReservationsPerIP, resources.MaxCircuits = highWatermark/4, 1024
	resources.Limit = &relay.RelayLimit{Duration: time.Hour, Data: math.MaxInt64}
	if bytes, err := strconv.ParseInt(os.Getenv("AGENTMESH_CIRCUIT_BYTES"), 10, 64); err == nil {
		resources.Limit.Data = bytes
	}
	if seconds, err := strconv.Atoi(os.Getenv("AGENTMESH_RESERVATION_SECONDS")); err == nil {
		resources.ReservationTTL = time.Duration(seconds) * time.Second
	}
	return resources
}

func (r *router) lease(addresses []multiaddr.Multiaddr, seconds int) {
	at, signature := r.challenge("routers-lease")
	request := encode(1, r.ID().String(), 3, r.token, 6, at, 7, signature, 8, encode(1, seconds))
	for _, address := range addresses {
		request = append(request, encode(2, address.String())...)
	}
	controlPlane("/routers/lease", request)
}

func counts(byPeer map[peer.ID]int) reply {
	named := reply{}
	for id, count := range byPeer {
		named[id.String()] = count
	}
	return named
}

func (r *router) admits(member peer.ID) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return time.Now().Before(r.admitted[member])
}

func (r *router) forget(member peer.ID) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	delete(r.admitted, member)
}

func (r *router) AllowReserve(member peer.ID, _ multiaddr.Multiaddr) bool {
	r.mutex.Lock()
	r.reserved[member]++
	r.mutex.Unlock()
	return r.admits(member)
}

func (r *router) AllowConnect(source peer.ID, _ multiaddr.Multiaddr, target peer.ID) bool {
	return r.admits(source) && r.admits(target)
}

func (r *router) awaitAdmission(member peer.ID) bool {
	for end := time.Now().Add(time.Minute); !r.admits(member) && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
	return r.admits(member)
}

// Gossip and the directory see the router as their host, which holds streams for the handshake.
func (r *router) SetStreamHandler(id protocol.ID, handler network.StreamHandler) {
	r.Host.SetStreamHandler(id, func(stream network.Stream) {
		if r.awaitAdmission(stream.Conn().RemotePeer()) {
			handler(stream)
		} else {
			stream.Reset()
		}
	})
}

func (r *router) NewStream(ctx context.Context, to peer.ID, ids ...protocol.ID) (network.Stream, error) {
	if !r.awaitAdmission(to) {
		return nil, network.ErrNoConn
	}
	return r.Host.NewStream(ctx, to, ids...)
}

func (r *router) applyEvent(_ context.Context, _ peer.ID, envelope *pubsub.Message) bool {
	event := decode(envelope.Data)
	// The signature is the last field: two bytes of header, and 64 of its own.
	signed := envelope.Data[:len(envelope.Data)-66]
	if !slices.ContainsFunc(r.trustedKeys(), func(key ed25519.PublicKey) bool { return ed25519.Verify(key, signed, event.bytes(5)) }) {
		return false
	}
	switch event.numbers[1] {
	case 0:
		banned := must(peer.Decode(string(event.bytes(2))))
		check(r.gater.BlockPeer(banned))
		r.Network().ClosePeer(banned)
	case 1:
		r.mutex.Lock()
		r.keys = append(r.keys, event.bytes(4))
		r.mutex.Unlock()
	}
	return true
}

// It takes any record: the grants behind records are the development router's to check.
func (r *router) answerDirectory(stream network.Stream) {
	defer stream.Close()
	request, _ := readFrame(stream)
	sender := stream.Conn().RemotePeer()
	var answer []byte
	r.mutex.Lock()
	for kind := range request.contents {
		asked := decode(request.bytes(kind))
		key := string(asked.bytes(1))
		switch kind {
		case 1:
			record := encode(1, sender.String())
			for _, address := range asked.contents[2] {
				record = append(record, encode(2, address)...)
			}
			if r.records[key] == nil {
				r.records[key] = map[peer.ID][]byte{}
			}
			r.records[key][sender] = record
		case 2:
			for _, record := range r.records[key] {
				answer = append(answer, encode(1, record)...)
			}
		case 3:
			for _, record := range r.records[string(directoryKey("mesh:peer:"+key))] {
				answer = encode(2, record)
			}
		case 4:
			delete(r.records[key], sender)
		}
	}
	r.mutex.Unlock()
	writeFrame(stream, answer)
}

func (r *router) drain() {
	for _, member := range r.Network().Peers() {
		go func() {
			if stream, err := r.NewStream(background, member, goAwayProtocol); err == nil {
				stream.SetDeadline(time.Now().Add(5 * time.Second))
				writeFrame(stream, encode(1, 1, 2, encode(1, 30)))
				stream.CloseWrite()
				io.Copy(io.Discard, stream)
				stream.Close()
			}
			r.forget(member)
			time.Sleep(5 * time.Second)
			r.Network().ClosePeer(member)
		}()
	}
}
