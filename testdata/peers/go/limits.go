package main

import (
	"context"
	"io"
	"os"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/time/rate"
)

// For all the callers of one service.
const sessionsOfAService = 16

// What a Go node allows its callers, and how often it has turned them away.
type limits struct {
	sync.Mutex
	requests    map[peer.ID]*rate.Limiter
	sessions    map[string]int
	rateLimited int
	turnedAway  int
	mostOpen    int
}

func newLimits() *limits {
	return &limits{requests: map[peer.ID]*rate.Limiter{}, sessions: map[string]int{}}
}

// A caller gets 20 HTTP requests and MCP streams a second, with a burst of 30. The benchmark lifts that.
func (l *limits) allowRequest(caller peer.ID) bool {
	if isUnlimited {
		return true
	}
	l.Lock()
	defer l.Unlock()
	if l.requests[caller] == nil {
		l.requests[caller] = rate.NewLimiter(20, 30)
	}
	if !l.requests[caller].Allow() {
		l.rateLimited++
		return false
	}
	return true
}

var isUnlimited = os.Getenv("GO_PEER_UNLIMITED") != ""

func (l *limits) openSession(service string) bool {
	l.Lock()
	defer l.Unlock()
	if l.sessions[service] == sessionsOfAService {
		l.turnedAway++
		return false
	}
	l.sessions[service]++
	l.mostOpen = max(l.mostOpen, l.sessions[service])
	return true
}

// A node frees the place only once the command has exited.
func (l *limits) closeSession(service string) {
	time.Sleep(100 * time.Millisecond)
	l.Lock()
	defer l.Unlock()
	l.sessions[service]--
}

func (l *limits) report() reply {
	l.Lock()
	defer l.Unlock()
	open := 0
	for _, count := range l.sessions {
		open += count
	}
	return reply{"rate_limited": l.rateLimited, "turned_away": l.turnedAway, "open": open, "most_open": l.mostOpen}
}

// Reads no further message from a stream until the last request on it has been answered.
type oneAtATime struct {
	*framed
	isFree chan struct{}
	closed chan struct{}
	close  func()
}

func newOneAtATime(stream *framed) *oneAtATime {
	closed := make(chan struct{})
	o := &oneAtATime{stream, make(chan struct{}, 1), closed, sync.OnceFunc(func() { close(closed) })}
	o.isFree <- struct{}{}
	return o
}

func (o *oneAtATime) Connect(context.Context) (mcp.Connection, error) { return o, nil }

func (o *oneAtATime) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case <-o.isFree:
	case <-o.closed:
		return nil, io.EOF
	}
	message, err := o.framed.Read(ctx)
	if request, ok := message.(*jsonrpc.Request); !ok || !request.IsCall() {
		o.isFree <- struct{}{}
	}
	return message, err
}

func (o *oneAtATime) Write(ctx context.Context, message jsonrpc.Message) error {
	if _, ok := message.(*jsonrpc.Response); ok {
		o.isFree <- struct{}{}
	}
	return o.framed.Write(ctx, message)
}

func (o *oneAtATime) Close() error {
	o.close()
	return o.framed.Close()
}
