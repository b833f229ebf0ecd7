// Package redisstore keeps nonces in one Redis or Valkey server, so that a signature works once
// across all the processes that share it. Set a [Store] as Nonces in the verifier's StoreConfig.
//
// The server's user needs only SET on the keys web_bot_auth:*, and SELECT if the URL names a
// database. Repeats within the nonce grace need Redis 7; on an older server every nonce works
// exactly once. Set maxmemory-policy to noeviction, as an evicted nonce could be replayed.
package redisstore

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
)

// Timeout is the longest that a request waits for the server, connecting included.
const Timeout = 500 * time.Millisecond

const keyPrefix = "web_bot_auth:nonce:1:"

// Store is a nonce store that several processes share. It is safe for concurrent use. It has no
// share for each agent: the server's maxmemory is the limit.
type Store struct {
	pipeline  *pipeline
	retention *retention
}

// Roots returns the certificate authorities that verify a rediss:// server. It is called for each new
// connection, so it can follow a file that changes.
type Roots func() (*x509.CertPool, error)

// New returns the store at a URL of the form redis://[user:password@]host[:port][/database],
// rediss://… (TLS) or unix://…. Roots verify a rediss:// server; nil means the system's. New does not
// connect. No error repeats the URL, since it may hold a password.
func New(url string, roots Roots) (*Store, error) {
	options, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	return &Store{newPipeline(newClient(options, roots)), newRetention(time.Now())}, nil
}

// CheckURL returns the error that [New] would.
func CheckURL(url string) error {
	_, err := parseURL(url)
	return err
}

// Record remembers a nonce, in one round trip that it shares with other requests. It returns an
// error for a replay, and when the server gives no answer within [Timeout]. It does not end early
// with the context, so that a client that disconnects does not look like an outage.
func (s *Store) Record(_ context.Context, use *replay.Use) error {
	ttl, err := s.retention.ttl(use, time.Now())
	if err != nil {
		return err
	}
	c := command{key: keyOf(use.Nonce), value: newValue(use), ttlMillis: ttl.Milliseconds()}
	reply := s.pipeline.do(c)
	switch {
	case reply.err != nil:
		return &replay.Unreachable{Cause: reply.err}
	case !reply.found, reply.value == c.value:
		// The value is unique, so finding it means that an attempt whose reply was lost wrote it.
		return nil
	case allows(reply.value, use):
		return nil
	}
	return replay.ErrReplayed
}

// Spent reports whether Record would certainly call the use a replay. It records nothing.
func (s *Store) Spent(_ context.Context, use *replay.Use) bool {
	if _, err := s.retention.ttl(use, time.Now()); err != nil {
		return false
	}
	reply := s.pipeline.do(command{key: keyOf(use.Nonce), value: spent})
	return reply.err == nil && reply.found && !allows(reply.value, use)
}

// Close ends the connections. Requests that are still waiting fail.
func (s *Store) Close() error {
	if err := s.pipeline.close(); !errors.Is(err, redis.ErrClosed) {
		return err
	}
	return nil
}

func keyOf(nonce replay.Nonce) string {
	key := append(make([]byte, 0, 64), keyPrefix...)
	return string(base64.RawURLEncoding.AppendEncode(key, nonce[:]))
}

var _ replay.Store = (*Store)(nil)
