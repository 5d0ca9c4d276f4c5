package main

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	libp2ptls "github.com/libp2p/go-libp2p/p2p/security/tls"
	"golang.org/x/time/rate"
)

// Every circuit is "limited", and Go opens no stream on one unless it is told that it may.
var background = network.WithAllowLimitedConn(context.Background(), "mesh")

// What a router and a member have in common: a host, a credential, and the handshake.
type node struct {
	host.Host
	key   crypto.PrivKey
	token []byte

	mutex      sync.Mutex
	keys       []ed25519.PublicKey
	admitted   map[peer.ID]time.Time
	accepted   map[peer.ID]int
	handshakes map[peer.ID]*rate.Limiter
}

func newNode(role string, options ...libp2p.Option) *node {
	n := &node{key: loadKey(), admitted: map[peer.ID]time.Time{}, accepted: map[peer.ID]int{}, handshakes: map[peer.ID]*rate.Limiter{}}
	// For the benchmark: by default, Go resets a peer's streams past about 64 on one protocol.
	if isUnlimited {
		options = append(options, libp2p.ResourceManager(&network.NullResourceManager{}))
	}
	n.Host = must(libp2p.New(append(options,
		libp2p.Identity(n.key),
		libp2p.Security(libp2ptls.ID, libp2ptls.New),
		libp2p.Security(noise.ID, noise.New),
	)...))

	bootstrapToken := must(os.ReadFile(os.Getenv("AGENTMESH_BOOTSTRAP_TOKEN_PATH")))
	at, signature := n.challenge("enroll")
	publicKey := must(crypto.MarshalPublicKey(n.key.GetPublic()))
	enrolled := controlPlane("/enroll", encode(1, bootstrapToken, 2, n.ID().String(), 3, publicKey, 4, role, 6, at, 7, signature))
	if n.token = enrolled.bytes(2); n.token == nil {
		check(fmt.Errorf("not enrolled: %s", enrolled.bytes(4)))
	}
	for _, key := range controlPlane("/keys", nil).contents[1] {
		n.keys = append(n.keys, key)
	}
	n.SetStreamHandler(authProtocol, n.answerHandshake)
	return n
}

// A process that is started again with the same directory is the same peer.
func loadKey() crypto.PrivKey {
	path := filepath.Join(os.Getenv("AGENTMESH_SDK_STATE_DIR"), "identity.key")
	if saved, err := os.ReadFile(path); err == nil {
		return must(crypto.UnmarshalPrivateKey(saved))
	}
	key, _, err := crypto.GenerateEd25519Key(nil)
	check(errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)))
	check(os.WriteFile(path, must(crypto.MarshalPrivateKey(key)), 0o600))
	return key
}

func listenAddresses() libp2p.Option {
	if listed := os.Getenv("AGENTMESH_SDK_LISTEN_ADDRS"); listed != "" {
		return libp2p.ListenAddrStrings(strings.Split(listed, ",")...)
	}
	return libp2p.ChainOptions(libp2p.NoListenAddrs, libp2p.EnableRelay())
}

func (n *node) challenge(domain string) (int, []byte) {
	at := int(time.Now().UnixMilli())
	return at, must(n.key.Sign(fmt.Appendf(nil, "mesh:%s:%s:%d", domain, n.ID(), at)))
}

// A GET when there is no body.
func controlPlane(path string, body []byte) message {
	method := map[bool]string{true: http.MethodGet, false: http.MethodPost}[body == nil]
	url := os.Getenv("AGENTMESH_CONTROL_PLANE_URL") + path
	response := must(http.DefaultClient.Do(must(http.NewRequest(method, url, bytes.NewReader(body)))))
	defer response.Body.Close()
	answer := must(io.ReadAll(response.Body))
	if response.StatusCode != http.StatusOK {
		check(fmt.Errorf("%s: %s", path, answer))
	}
	return decode(answer)
}

// A peer gets 5 handshakes a second, with a burst of 10. A refusal is a reset.
func (n *node) answerHandshake(stream network.Stream) {
	caller := stream.Conn().RemotePeer()
	n.mutex.Lock()
	if n.handshakes[caller] == nil {
		n.handshakes[caller] = rate.NewLimiter(5, 10)
	}
	isAllowed := n.handshakes[caller].Allow()
	n.mutex.Unlock()

	hello, err := readFrame(stream)
	verified, denial := n.verify(hello.bytes(1), caller, "")
	if !isAllowed || err != nil || denial != nil {
		stream.Reset()
		return
	}
	n.mutex.Lock()
	n.admitted[caller] = expiryOf(verified)
	n.accepted[caller]++
	n.mutex.Unlock()
	writeFrame(stream, encode(1, 1, 3, n.token))
	stream.Close()
}

// Opens a stream by showing this node's token, and verifies the one that the peer shows.
func (n *node) introduce(to peer.ID, stream network.Stream, target string) error {
	if err := writeFrame(stream, encode(1, n.token, 2, target)); err != nil {
		return err
	}
	answer, err := readFrame(stream)
	if err != nil || answer.numbers[1] != 1 {
		return fmt.Errorf("refused: %s %v", answer.bytes(2), err)
	}
	_, err = n.verify(answer.bytes(3), to, "")
	return err
}

func (n *node) handshake(to peer.ID) error {
	stream, err := n.NewStream(background, to, authProtocol)
	if err != nil {
		return err
	}
	defer stream.Close()
	return n.introduce(to, stream, "")
}
