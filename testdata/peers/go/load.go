package main

import (
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/gostream"
)

const inFlight = 64

// Returns the requests a second. Like any Go client, it keeps its streams for the next request.
func (m *member) load(to peer.ID, count int) float64 {
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return gostream.Dial(background, m.Host, to, httpProtocol)
		},
		MaxIdleConnsPerHost: inFlight,
	}
	defer transport.CloseIdleConnections()
	token := base64.StdEncoding.EncodeToString(m.token)

	var callers sync.WaitGroup
	since := time.Now()
	for range inFlight {
		callers.Go(func() {
			for range count / inFlight {
				request := must(http.NewRequest("GET", "http://"+to.String()+"/a2a/agent/small", nil))
				request.Header.Set("X-Mesh-Biscuit", token)
				response := must(transport.RoundTrip(request))
				must(io.Copy(io.Discard, response.Body))
				response.Body.Close()
				if response.StatusCode != http.StatusOK {
					check(fmt.Errorf("the status is %s", response.Status))
				}
			}
		})
	}
	callers.Wait()
	return float64(count/inFlight*inFlight) / time.Since(since).Seconds()
}
