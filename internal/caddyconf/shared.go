package caddyconf

import (
	"errors"
	"io"

	"github.com/caddyserver/caddy/v2"
)

// pool holds what outlives a reload.
var pool = caddy.NewUsagePool()

// References are the shared values that one config holds. The zero value holds none.
type References struct{ keys []string }

// Share returns the value that a running config has under key, or else a new one. If the value is
// an [io.Closer], it is closed when the last config releases it.
func Share[T any](refs *References, key string, create func() (*T, error)) (*T, error) {
	value, _, err := pool.LoadOrNew(key, func() (caddy.Destructor, error) {
		created, err := create()
		return pooled[T]{created}, err
	})
	if err != nil {
		return nil, err
	}
	refs.keys = append(refs.keys, key)
	return value.(pooled[T]).value, nil
}

type pooled[T any] struct{ value *T }

func (p pooled[T]) Destruct() error {
	if closer, ok := any(p.value).(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// Release lets go of all the values.
func (refs *References) Release() (err error) {
	for _, key := range refs.keys {
		_, deleteErr := pool.Delete(key)
		err = errors.Join(err, deleteErr)
	}
	refs.keys = nil
	return err
}
