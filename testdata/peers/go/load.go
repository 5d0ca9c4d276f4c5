package main

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const inFlight = 64

// Returns the requests a second. Like any Go client, it keeps its streams for the next request.
func (m *member) load(to peer.ID, count int) float64 {
	transport := m.transport(to)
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

// Returns the megabytes a second.
func (m *member) download(to peer.ID, mebibytes int) float64 {
	transport := m.transport(to)
	defer transport.CloseIdleConnections()
	request := must(http.NewRequest("GET", fmt.Sprintf("http://%s/a2a/agent/bulk/%d", to, mebibytes), nil))
	request.Header.Set("X-Mesh-Biscuit", base64.StdEncoding.EncodeToString(m.token))
	since := time.Now()
	response := must(transport.RoundTrip(request))
	defer response.Body.Close()
	length := must(io.Copy(io.Discard, response.Body))
	if length != int64(mebibytes)<<20 {
		check(fmt.Errorf("the body has %d bytes", length))
	}
	return float64(length) / 1e6 / time.Since(since).Seconds()
}
