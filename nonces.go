package webbotauth

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
	"github.com/caddy-web-bot-auth/webbotauth/verifier/redisstore"
)

// nonceStore is the replay store of one config.
type nonceStore struct {
	store   replay.Store
	memory  *replay.Memory // the store, unless that is Redis
	maxSkew time.Duration  // of all handlers

	logger  *zap.Logger
	failing atomic.Bool
	logs    *rate.Limiter
}

// redisConfig is a checked replay_store.
type redisConfig struct {
	address string
}

// parseReplayStore returns nil if there is no store, or if it is not to be read yet.
func parseReplayStore(text string, files fileMode) (*redisConfig, error) {
	if text == "" || files.defers(text) {
		return nil, nil
	}
	address, err := expandReplayStore(text)
	if err != nil {
		return nil, err
	}
	return &redisConfig{address}, redisstore.CheckURL(address)
}

func (k *Keystore) openNonceStore() *nonceStore {
	memory := share(&k.refs, "nonces", func() *replay.Memory { return replay.NewMemory(replay.Capacity) })
	n := &nonceStore{store: memory, memory: memory, logger: k.logger, logs: rate.NewLimiter(rate.Every(time.Minute), 2)}
	if k.redis != nil {
		// The client is shared so that requests under way keep it through a reload.
		n.store = share(&k.refs, "redis "+k.redis.address+" "+k.roots.Fingerprint, func() *redisstore.Store {
			store, _ := redisstore.New(k.redis.address, k.roots.Pool) // the URL has been checked
			return store
		})
	}
	return n
}

// expandReplayStore replaces placeholders. Those before the "@" are escaped, so any password works.
func expandReplayStore(address string) (string, error) {
	replace := func(text string, escape func(string) string) (string, error) {
		return caddy.NewReplacer().ReplaceFunc(text, func(name string, value any) (any, error) {
			if text := caddy.ToString(value); text != "" {
				return escape(text), nil
			}
			return nil, fmt.Errorf("{%s} is empty", name)
		})
	}
	at := strings.LastIndex(address, "@") + 1
	credentials, credentialsErr := replace(address[:at], func(s string) string { return url.User(s).String() })
	rest, err := replace(address[at:], func(s string) string { return s })
	return credentials + rest, errors.Join(credentialsErr, err)
}

// forSkew returns the store for a handler with this clock skew.
func (n *nonceStore) forSkew(skew time.Duration) replay.Store {
	n.maxSkew = max(n.maxSkew, skew)
	return &handlerNonces{n}
}

type handlerNonces struct {
	*nonceStore
}

func (h *handlerNonces) Spent(ctx context.Context, use replay.Use) bool {
	use.Skew = h.maxSkew
	return h.store.Spent(ctx, use)
}

// Record keeps the nonce for as long as the most lenient handler would accept its signature.
func (h *handlerNonces) Record(ctx context.Context, use replay.Use) error {
	use.Skew = h.maxSkew
	err := h.store.Record(ctx, use)
	switch {
	case err == nil:
		// One agent's share may be full while others succeed, so only Redis is known to have recovered.
		if h.failing.Load() && h.failing.Swap(false) && h.store != h.memory {
			h.logger.Info("the replay store has recovered")
		}
	case errors.Is(err, replay.ErrReplayed), errors.Is(err, replay.ErrLate):
	case !h.failing.Load() && h.logs.Allow() && !h.failing.Swap(true):
		cause := err
		if unreachable, ok := errors.AsType[*replay.Unreachable](err); ok {
			cause = unreachable.Cause
		}
		h.logger.Error("the replay store is failing, so signatures with a nonce do not verify", zap.Error(cause), zap.String("agent", use.Share.Name))
	}
	return err
}
