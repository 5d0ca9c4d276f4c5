package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-msgio"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

var implementation = &mcp.Implementation{Name: "go-peer", Version: "1"}

// One JSON-RPC message to a frame.
type framed struct {
	io.Closer
	reader msgio.Reader
	writer msgio.Writer
}

func newFramed(stream network.Stream) *framed {
	return &framed{stream, msgio.NewVarintReaderSize(stream, 8<<20), msgio.NewVarintWriter(stream)}
}

func (f *framed) Connect(context.Context) (mcp.Connection, error) { return f, nil }
func (f *framed) SessionID() string                               { return "" }

func (f *framed) Read(context.Context) (jsonrpc.Message, error) {
	data, err := f.reader.ReadMsg()
	if err != nil {
		return nil, err
	}
	return jsonrpc.DecodeMessage(data)
}

func (f *framed) Write(_ context.Context, message jsonrpc.Message) error {
	return f.writer.WriteMsg(must(jsonrpc.EncodeMessage(message)))
}

func (m *member) answerMCP(stream network.Stream) {
	if !m.limits.allowRequest(stream.Conn().RemotePeer()) {
		stream.Reset()
		return
	}
	defer stream.Close()
	hello, _ := readFrame(stream)
	service := string(hello.bytes(2))
	if _, err := m.verify(hello.bytes(1), stream.Conn().RemotePeer(), service); err != nil {
		writeFrame(stream, encode(2, err.Error()))
		return
	}
	writeFrame(stream, encode(1, 1, 3, m.token))

	// One tool to a page, so that a client must follow the cursor.
	server := mcp.NewServer(implementation, &mcp.ServerOptions{PageSize: 1})
	pipe := newOneAtATime(newFramed(stream))
	switch service {
	case "mcp://calc":
		addTool(server, "add", func(in map[string]float64) any { return in["a"] + in["b"] })
		addTool(server, "echo", func(in map[string]string) any { return in["message"] })
	case "mcp://work":
		calls := 0
		addTool(server, "count", func(struct{}) any { calls++; return calls })
		addTool(server, "wait", func(struct{}) any { m.waiting <- struct{}{}; return <-m.released })
		addTool(server, "fail", func(struct{}) any { return pipe.Close() })
	default:
		stream.Reset()
		return
	}
	if m.limits.openSession(service) {
		defer func() { go m.limits.closeSession(service) }()
		server.Run(background, pipe)
	}
}

func addTool[In any](server *mcp.Server, name string, answer func(In) any) {
	mcp.AddTool(server, &mcp.Tool{Name: name}, func(_ context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: fmt.Sprint(answer(in))}}}, nil, nil
	})
}

func (m *member) callTool(to peer.ID, asked command) (reply, error) {
	stream, err := m.NewStream(background, to, mcpProtocol)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	if err := m.introduce(to, stream, asked.Service); err != nil {
		return nil, err
	}
	return callOn(newFramed(stream), asked)
}

// Calls a tool with the SDK's stock HTTP client, at /mcp/<name>.
func (m *member) callToolOverHTTP(to peer.ID, asked command) (reply, error) {
	transport := m.transport(to)
	defer transport.CloseIdleConnections()
	token := cmp.Or(asked.Headers["X-Mesh-Biscuit"], base64.StdEncoding.EncodeToString(m.token))
	return callOn(&mcp.StreamableClientTransport{
		Endpoint:   "http://" + to.String() + "/" + strings.Replace(asked.Service, "://", "/", 1),
		HTTPClient: &http.Client{Transport: withToken{transport, token}},
	}, asked)
}

type withToken struct {
	http.RoundTripper
	token string
}

func (w withToken) RoundTrip(request *http.Request) (*http.Response, error) {
	request.Header.Set("X-Mesh-Biscuit", w.token)
	return w.RoundTripper.RoundTrip(request)
}

func callOn(transport mcp.Transport, asked command) (reply, error) {
	session, err := mcp.NewClient(implementation, nil).Connect(background, transport, nil)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	result, err := session.CallTool(background, &mcp.CallToolParams{Name: asked.Tool, Arguments: asked.Args})
	if err != nil {
		return nil, err
	}
	return reply{"text": []string{result.Content[0].(*mcp.TextContent).Text}}, nil
}
