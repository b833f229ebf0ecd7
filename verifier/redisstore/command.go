package redisstore

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// A command looks for a key, and if it has a time to live, creates it unless it is there. Every command is
// a SET, since the server's user may be allowed nothing else.
type command struct {
	key, value string
	ttlMillis  int64
}

// A reply says what a command found.
type reply struct {
	found bool
	value string // empty from a server that cannot return it
	err   error
}

var errUnexpected = errors.New("the server gave an unexpected reply to SET")

// request returns c in the server's terms. Only with get does the reply have the old value. The
// arguments are pointers so that they need no allocation.
func (c *command) request(ctx context.Context, get bool) *redis.StringCmd {
	switch record := c.ttlMillis > 0; {
	case record && get:
		return redis.NewStringCmd(ctx, "set", &c.key, &c.value, "nx", "get", "px", &c.ttlMillis)
	case record:
		return redis.NewStringCmd(ctx, "set", &c.key, &c.value, "nx", "px", &c.ttlMillis)
	case get:
		// This leaves a key that is there untouched, and a missing one expired since 1970.
		return redis.NewStringCmd(ctx, "set", &c.key, &c.value, "nx", "get", "pxat", 1)
	}
	return redis.NewStringCmd(ctx, "set", &c.key, &c.value, "xx", "keepttl")
}

// reply reads the answer to c.request.
func (c *command) reply(answer *redis.StringCmd, get bool) reply {
	value, err := answer.Result()
	null := errors.Is(err, redis.Nil)
	switch {
	case err != nil && !null:
		return reply{err: err}
	case get:
		return reply{found: !null, value: value}
	case !null && value != "OK":
		return reply{err: errUnexpected}
	case c.ttlMillis > 0:
		return reply{found: null} // NX sets only a missing key
	}
	return reply{found: !null} // XX sets only a key that is there
}

// refusesGet reports whether err may mean that NX and GET cannot be combined: the server is older
// than Redis 7, or its user may write keys but not read them.
func refusesGet(err error) bool {
	return redis.HasErrorPrefix(err, "syntax error") || redis.HasErrorPrefix(err, "NOPERM")
}
