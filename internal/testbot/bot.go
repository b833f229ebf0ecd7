package testbot

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"

	"github.com/caddy-web-bot-auth/webbotauth/internal/agents"
)

// Bot is a key, and an HTTPS directory on loopback that publishes it at every path.
type Bot struct {
	Key *Key
	// URL is the directory's origin.
	URL string
	// Fetches counts the requests to the directory.
	Fetches atomic.Int64

	server  *httptest.Server
	handler atomic.Pointer[http.HandlerFunc]
}

// NewBot starts a directory whose certificate is from ca, for loopback and any further names.
func NewBot(ca *CA, names ...string) *Bot {
	b := &Bot{Key: NewKey()}
	b.Publish(Set(b.Key.JWK()))
	b.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.Fetches.Add(1)
		(*b.handler.Load())(w, r)
	}))
	b.server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server(append(names, "127.0.0.1", "localhost")...)}}
	b.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	b.server.StartTLS()
	b.URL = b.server.URL
	return b
}

// ID returns the identifier that verifiers give the bot.
func (b *Bot) ID() string { return b.URL + agents.WellKnownPath }

// Publish makes the directory answer with body, and these pairs of header names and values.
func (b *Bot) Publish(body string, header ...string) {
	b.Handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", agents.MediaType)
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		_, _ = io.WriteString(w, body)
	})
}

// Fail makes the directory answer 503.
func (b *Bot) Fail() {
	b.Handle(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
}

// Handle replaces the directory's behaviour.
func (b *Bot) Handle(handler http.HandlerFunc) { b.handler.Store(&handler) }

// Signature returns a valid signature by the bot, for the caller to change or apply.
func (b *Bot) Signature() *Signature { return NewSignature(b.Key, strconv.Quote(b.URL)) }

// Close stops the directory.
func (b *Bot) Close() {
	b.server.CloseClientConnections()
	b.server.Close()
}
