package verifier

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/caddy-web-bot-auth/webbotauth/internal/replay"
)

// nonces is a store's replay store. It logs outages, and keeps each nonce for as long as the most
// lenient of the store's verifiers would accept its signature.
type nonces struct {
	store  replay.Store
	memory *replay.Memory // which is the store, unless that is shared
	shared bool
	file   string

	raising sync.Mutex
	maxSkew atomic.Int64

	logger *slog.Logger
	logs   *rate.Limiter
	logged atomic.Bool           // whether the present outage has been logged
	outage atomic.Pointer[error] // the last error of a shared store, until it answers again
}

func newNonces(config *StoreConfig, memory *replay.Memory, logger *slog.Logger) *nonces {
	n := &nonces{store: memory, memory: memory, file: config.NonceFile, logger: logger, logs: rate.NewLimiter(rate.Every(time.Minute), 2)}
	if config.Nonces != nil {
		n.store, n.shared = config.Nonces, true
	}
	return n
}

// allowFor notes the clock skew of one more verifier.
func (n *nonces) allowFor(skew time.Duration) {
	n.raising.Lock()
	defer n.raising.Unlock()
	n.maxSkew.Store(max(n.maxSkew.Load(), int64(skew)))
}

// Spent implements [replay.Store].
func (n *nonces) Spent(ctx context.Context, use *replay.Use) bool {
	use.Skew = time.Duration(n.maxSkew.Load())
	return n.store.Spent(ctx, use)
}

// Record implements [replay.Store].
func (n *nonces) Record(ctx context.Context, use *replay.Use) error {
	use.Skew = time.Duration(n.maxSkew.Load())
	err := n.store.Record(ctx, use)
	switch {
	case err == nil:
		n.noteSuccess()
	case !errors.Is(err, replay.ErrReplayed) && !errors.Is(err, replay.ErrLate):
		n.noteFailure(err, use.Share)
	}
	return err
}

func (n *nonces) noteSuccess() {
	if n.outage.Load() != nil {
		n.outage.Store(nil)
	}
	// In memory, one bot's share may be full while others succeed, so no recovery is announced.
	if n.logged.Load() && n.logged.Swap(false) && n.shared {
		n.logger.Info("the replay store has recovered")
	}
}

func (n *nonces) noteFailure(err error, share replay.Share) {
	if unreachable, ok := errors.AsType[*replay.Unreachable](err); ok {
		err = unreachable.Cause
	}
	if n.shared {
		n.outage.Store(&err)
	}
	if !n.logged.Load() && n.logs.Allow() && !n.logged.Swap(true) {
		n.logger.Error("the replay store is failing, so signatures with a nonce do not verify", "error", err.Error(), "agent", share.Name)
	}
}

// load does not fail, since a damaged file must not keep a site from starting.
func (n *nonces) load() {
	if n.file == "" {
		return
	}
	if err := n.memory.Load(n.file); err != nil {
		n.logger.Error("cannot read the saved nonces, so signatures from before the restart may work once more", "error", err.Error())
	}
}

// maintain also picks up the nonces of a process that stopped after this one had started.
func (n *nonces) maintain() {
	n.memory.Sweep()
	if n.file != "" {
		_ = n.memory.Load(n.file) // load has reported a damaged file
	}
}

func (n *nonces) save() error {
	if n.file == "" {
		return nil
	}
	if err := n.memory.Save(n.file); err != nil {
		return fmt.Errorf("saving the nonces: %w", err)
	}
	return nil
}
