package redisstore

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const dialTimeout = 3 * Timeout

func parseURL(address string) (*redis.Options, error) {
	const form = "expected redis://[user:password@]host[:port][/database], rediss://… or unix://…"
	if u, err := url.Parse(address); err != nil || u.Fragment != "" {
		return nil, fmt.Errorf("not a URL (escape any special characters in the password); %s", form)
	}
	options, err := redis.ParseURL(address)
	if err != nil {
		return nil, fmt.Errorf("unknown scheme, database or option; %s", form)
	}
	return options, nil
}

func newClient(options *redis.Options, roots Roots) *redis.Client {
	// These bound each step, not their sum, so a distant server's handshakes can outlast the request
	// that began them, and serve the next. Connecting with TLS is two or three round trips.
	options.DialTimeout, options.ReadTimeout, options.WriteTimeout = dialTimeout, Timeout, Timeout
	options.MaxRetries = -1 // the pipeline retries, as it knows when that is safe
	options.MinIdleConns = 0
	options.Protocol = 2 // with version 3, each round trip also polls for push messages
	options.DisableIdentity = true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}

	// When a dial fails, go-redis writes to standard error, and soon stops dialling for a second at
	// a time. Its logger belongs to the whole program, so the failure is put off until the first write.
	options.Dialer = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address, options.TLSConfig, roots)
		if err != nil {
			return newFailedConn(err), nil
		}
		return conn, nil
	}
	return redis.NewClient(options)
}

// dial speaks TLS if it has a config. It asks for the roots only once the server has taken the
// connection, so that an outage does not have a file read for every request.
func dial(ctx context.Context, network, address string, config *tls.Config, roots Roots) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil || config == nil {
		return conn, err
	}
	secure, err := handshake(ctx, conn, config.Clone(), roots)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secure, nil
}

func handshake(ctx context.Context, conn net.Conn, config *tls.Config, roots Roots) (_ *tls.Conn, err error) {
	if roots != nil {
		if config.RootCAs, err = roots(); err != nil {
			return nil, err
		}
	}
	secure := tls.Client(conn, config)
	return secure, secure.HandshakeContext(ctx)
}

// failedConn is a connection that could not be made. Reading and writing report why.
type failedConn struct {
	net.Conn
	err error
}

func newFailedConn(err error) failedConn {
	conn, _ := net.Pipe()
	return failedConn{conn, err}
}

func (c failedConn) Read([]byte) (int, error)  { return 0, c.err }
func (c failedConn) Write([]byte) (int, error) { return 0, c.err }
