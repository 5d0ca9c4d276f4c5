package main

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/gostream"
)

// Every way in which a body can be framed, or broken.
type bodies struct {
	*http.ServeMux
	cancelled chan struct{}
}

func newBodies() *bodies {
	b := &bodies{http.NewServeMux(), make(chan struct{}, 16)}
	b.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		json.NewEncoder(w).Encode(reply{"sdk": "go", "peer": r.Header.Get("X-Peer-Id"), "method": r.Method, "path": r.URL.Path})
	})
	b.HandleFunc("/small", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		json.NewEncoder(w).Encode(reply{"sdk": "go"})
	})
	b.HandleFunc("/sized/{length}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", r.PathValue("length"))
		io.WriteString(w, strings.Repeat("x", must(strconv.Atoi(r.PathValue("length")))))
	})
	b.HandleFunc("/bulk/{mebibytes}", func(w http.ResponseWriter, r *http.Request) {
		chunk := make([]byte, 64<<10)
		for range must(strconv.Atoi(r.PathValue("mebibytes"))) * 16 {
			w.Write(chunk)
		}
	})
	b.HandleFunc("/chunked", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		flush(w, fmt.Sprint(r.TransferEncoding))
		flush(w, string(body))
	})
	b.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		flush(w, "data: first\n\n")
		<-r.Context().Done()
		b.cancelled <- struct{}{}
	})
	b.HandleFunc("/cut", func(w http.ResponseWriter, r *http.Request) {
		flush(w, "partial")
		panic(http.ErrAbortHandler)
	})
	b.HandleFunc("/unframed/{ending}", func(w http.ResponseWriter, r *http.Request) {
		connection, _, err := w.(http.Hijacker).Hijack()
		check(err)
		io.WriteString(connection, "HTTP/1.1 200 OK\r\n\r\nall of it")
		if r.PathValue("ending") == "reset" {
			connection.(interface{ Reset() error }).Reset()
		}
		connection.Close()
	})
	return b
}

func flush(w http.ResponseWriter, text string) {
	io.WriteString(w, text)
	w.(http.Flusher).Flush()
}

// Serves the bodies as a2a://agent, and also at the loopback URL that it returns, for another
// member to forward to.
func (m *member) serveHTTP() string {
	agent := http.StripPrefix("/a2a/agent", m.bodies)
	go http.Serve(must(gostream.Listen(m.Host, httpProtocol)), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller := must(peer.Decode(r.RemoteAddr))
		if !m.limits.allowRequest(caller) {
			http.Error(w, "Too Many Requests", http.StatusTooManyRequests)
			return
		}
		token, _ := base64.StdEncoding.DecodeString(r.Header.Get("X-Mesh-Biscuit"))
		if _, err := m.verify(token, caller, "a2a://agent"); err != nil {
			http.Error(w, "Authorization failed", http.StatusForbidden)
			return
		}
		r.Header.Set("X-Peer-Id", r.RemoteAddr)
		agent.ServeHTTP(w, r)
	}))
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go http.Serve(listener, m.bodies)
	return "http://" + listener.Addr().String()
}

func (m *member) transport(to peer.ID) *http.Transport {
	return &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return gostream.Dial(background, m.Host, to, httpProtocol)
		},
		ExpectContinueTimeout: time.Minute,
		MaxIdleConnsPerHost:   inFlight,
	}
}

// Of an event stream, it reads what comes first and then hangs up.
func (m *member) request(to peer.ID, target string, asked command) (reply, error) {
	transport := m.transport(to)
	defer transport.CloseIdleConnections()
	continued := false
	ctx := httptrace.WithClientTrace(background, &httptrace.ClientTrace{Got100Continue: func() { continued = true }})
	request := must(http.NewRequestWithContext(ctx, asked.Method, "http://"+to.String()+target, strings.NewReader(asked.Body)))
	if asked.Chunked {
		request.ContentLength = -1
	}
	request.Header.Set("X-Mesh-Biscuit", base64.StdEncoding.EncodeToString(m.token))
	for name, value := range asked.Headers {
		request.Header.Set(name, value)
	}

	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var source io.Reader = response.Body
	if response.Header.Get("Content-Type") == "text/event-stream" {
		source = io.LimitReader(source, int64(len("data: first\n\n")))
	}
	body, err := io.ReadAll(source)
	headers := reply{"content-length": response.Header.Get("Content-Length")}
	return reply{"status": response.StatusCode, "headers": headers, "body": string(body), "continued": continued}, err
}
