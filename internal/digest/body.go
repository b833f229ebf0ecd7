package digest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"
)

// Timeout is how long a body may take to arrive.
const Timeout = 30 * time.Second

// Errors of [Body.Check], besides [ErrMismatch].
var (
	ErrTooLarge   = errors.New("the body is larger than max_body")
	ErrBusy       = errors.New("the memory for buffering bodies is used up")
	ErrSlow       = errors.New("the body took longer than 30 seconds to arrive")
	ErrIncomplete = errors.New("the body ended early")
)

// Memory is taken a chunk at a time as the body arrives, so a slow sender holds only what it has
// sent, whatever length it declares.
const chunkSize = 32 << 10

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// Body remembers what is known of one request's body, for its later signatures and handlers.
// The zero value is ready.
type Body struct {
	matched Sums
	size    int64
	slow    bool
	reader  *buffered // that Check last left in the request
}

// Of returns b if r still has the body that b is about, and otherwise a Body that knows nothing.
func (b *Body) Of(r *http.Request) Body {
	if reader, ok := r.Body.(*buffered); ok && reader == b.reader {
		return *b
	}
	return Body{}
}

// Check reads r's body, of at most limit bytes, and compares it with want. The memory counts against
// the holder's part of budget until the body is read again or the request ends. Whatever the outcome,
// r.Body afterwards yields all that the client sends.
func (b *Body) Check(r *http.Request, want Sums, limit int64, budget *Budget, holder Holder) error {
	switch {
	case max(r.ContentLength, b.size) > limit:
		return ErrTooLarge
	case b.matched != nil && maps.EqualFunc(b.matched, want, bytes.Equal):
		return nil
	case b.slow:
		return ErrSlow
	case r.Body == nil || r.Body == http.NoBody:
		return want.Check()
	}
	body := &buffered{source: r.Body, memory: budget.reserve(holder, limit), filled: make(chan struct{})}
	r.Body, b.reader = body, body
	context.AfterFunc(r.Context(), body.memory.end)

	// A read cannot be interrupted without breaking the connection, so it runs aside, and a slow
	// one is left to finish for the next handler.
	go body.fill(limit)
	timeout := time.NewTimer(Timeout)
	defer timeout.Stop()
	select {
	case <-timeout.C:
		body.stop()
		b.slow = true
		return ErrSlow
	case <-body.filled:
	}
	if body.outcome != nil {
		return body.outcome
	}
	if err := want.Check(body.chunks...); err != nil {
		return err
	}
	b.matched, b.size = want, body.size
	return nil
}

// buffered is a body whose start was read ahead.
type buffered struct {
	source io.ReadCloser
	memory *reservation
	filled chan struct{} // closed when fill has ended, and has set outcome
	// outcome is why the chunks are not the whole body.
	outcome error

	mu      sync.Mutex
	chunks  [][]byte
	offset  int // into chunks[0]
	size    int64
	stopped bool  // fill is to start no further read
	reading bool  // fill is reading into the rest of the last chunk
	readErr error // what source last returned
}

func (b *buffered) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = true
}

func (b *buffered) fill(limit int64) {
	defer close(b.filled)
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.readErr == nil && !b.stopped && b.size <= limit {
		if b.size == int64(len(b.chunks))*chunkSize {
			if !b.memory.grow(chunkSize) {
				b.outcome = ErrBusy
				return
			}
			b.chunks = append(b.chunks, chunks.Get().(*[chunkSize]byte)[:0])
		}
		b.readOnce()
	}
	if _, capped := errors.AsType[*http.MaxBytesError](b.readErr); capped || b.size > limit {
		b.outcome = ErrTooLarge
	} else if !errors.Is(b.readErr, io.EOF) {
		b.outcome = ErrIncomplete
	}
}

// readOnce lets go of the lock while it waits, so that a stalled sender's chunks can be drained.
func (b *buffered) readOnce() {
	last := b.chunks[len(b.chunks)-1]
	b.reading = true
	b.mu.Unlock()
	n, err := b.source.Read(last[len(last):chunkSize])
	b.mu.Lock()
	b.reading, b.readErr = false, err
	b.chunks[len(b.chunks)-1] = last[:len(last)+n]
	b.size += int64(n)
}

func (b *buffered) Read(p []byte) (int, error) {
	n := b.drain(p)
	if n == 0 {
		<-b.filled
		n = b.drain(p)
	}
	switch {
	case n > 0 || len(p) == 0:
		return n, nil
	case b.readErr != nil:
		return 0, b.readErr
	}
	return b.source.Read(p)
}

// drain copies from the chunks, and gives back those that it has emptied.
func (b *buffered) drain(p []byte) (n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.chunks) > 0 {
		first := b.chunks[0]
		copied := copy(p[n:], first[b.offset:])
		n, b.offset = n+copied, b.offset+copied
		if b.offset < len(first) || (b.reading && len(b.chunks) == 1) {
			break
		}
		b.chunks[0], b.chunks, b.offset = nil, b.chunks[1:], 0
		chunks.Put((*[chunkSize]byte)(first[:chunkSize]))
		b.memory.shrink(chunkSize)
	}
	return n
}

func (b *buffered) Close() error { return b.source.Close() }
