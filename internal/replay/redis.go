package replay

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	// RedisTimeout bounds one Record, connecting included.
	RedisTimeout = 500 * time.Millisecond
	// nodeSkew keeps a nonce for the nodes whose clocks are behind this one's.
	nodeSkew = time.Minute

	keyPrefix = "web_bot_auth:nonce:1:"
)

// Unreachable is the error of a Redis that did not answer properly. Its text leaves out the cause,
// which names the server.
type Unreachable struct{ Cause error }

func (*Unreachable) Error() string { return "the shared nonce store did not answer" }

// Server is the address of a Redis or Valkey, with its credentials.
type Server struct{ options *redis.Options }

// ParseServer reads a URL. No error repeats it, since it may hold a password.
func ParseServer(address string) (Server, error) {
	const form = "expected redis://[user:password@]host[:port][/database], rediss://… or unix://…"
	if u, err := url.Parse(address); err != nil || u.Fragment != "" {
		return Server{}, fmt.Errorf("not a URL (escape any special characters in the password); %s", form)
	}
	options, err := redis.ParseURL(address)
	if err != nil {
		return Server{}, fmt.Errorf("unknown scheme, database or option; %s", form)
	}
	return Server{options}, nil
}

// Redis is a [Store] that several processes share.
type Redis struct{ client *redis.Client }

// NewRedis does not connect. Roots verify a rediss:// server; nil means the system's.
func NewRedis(server Server, roots *x509.CertPool) *Redis {
	options := server.options
	if options.TLSConfig != nil {
		options.TLSConfig.RootCAs = roots
	}
	options.ContextTimeoutEnabled = true
	options.DialTimeout, options.DialerRetries = RedisTimeout, 1
	options.MaxRetries = -1 // after a lost reply, a retry would find its own nonce
	options.DisableIdentity = true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return &Redis{redis.NewClient(options)}
}

// Record implements [Store] in one round trip. Redis has no shares: its maxmemory is the limit.
func (r *Redis) Record(ctx context.Context, nonce Nonce, _ string, until time.Time) error {
	left := time.Until(until)
	if left < 0 {
		return ErrLate
	}
	// A client that disconnects must not look like an outage.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), RedisTimeout)
	defer cancel()
	key := keyPrefix + base64.RawURLEncoding.EncodeToString(nonce[:])
	err := r.client.SetArgs(ctx, key, 1, redis.SetArgs{Mode: "NX", TTL: left + nodeSkew}).Err()
	switch {
	case errors.Is(err, redis.Nil):
		return ErrReplayed
	case err != nil:
		return &Unreachable{err}
	}
	return nil
}

// Close ends the connections.
func (r *Redis) Close() error { return r.client.Close() }
