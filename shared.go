package webbotauth

import (
	"errors"
	"io"

	"github.com/caddyserver/caddy/v2"
)

// pool holds what outlives a reload. Nothing in it may keep a config's context, logger or storage.
var pool = caddy.NewUsagePool()

// references are the pool keys that one config holds.
type references []string

// share returns the value that a running config has under key, or else a new one. If the value is
// an [io.Closer], it is closed when the last config lets go of it.
func share[T any](refs *references, key string, create func() *T) *T {
	value, _, _ := pool.LoadOrNew(key, func() (caddy.Destructor, error) { return pooled[T]{create()}, nil })
	*refs = append(*refs, key)
	return value.(pooled[T]).value
}

type pooled[T any] struct{ value *T }

func (p pooled[T]) Destruct() error {
	if closer, ok := any(p.value).(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

func (refs *references) release() (err error) {
	for _, key := range *refs {
		_, deleteErr := pool.Delete(key)
		err = errors.Join(err, deleteErr)
	}
	*refs = nil
	return err
}
