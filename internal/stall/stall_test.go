package stall

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, released := NewGuard(2), make(chan struct{})
		hang := func(context.Context) (string, error) { <-released; return "late", nil }
		answer := func(context.Context) (string, error) { return "value", errors.New("cause") }
		expect := func(name string, do func(context.Context) (string, error), want string) {
			t.Helper()
			start := time.Now()
			value, err := Call(g, name, time.Second, do)
			if got := fmt.Sprintf("%s, %v, %v", value, err, time.Since(start)); got != want {
				t.Errorf("%s: got %q, want %q", name, got, want)
			}
		}
		const answered, timedOut = "value, cause, 0s", ", no answer within 1s, 1s"
		stalled := fmt.Sprintf(", %v, 0s", ErrStalled)

		expect("a", hang, timedOut)
		expect("a", answer, stalled)
		expect("b", answer, answered)
		expect("b", hang, timedOut)
		expect("c", answer, stalled)
		close(released)
		synctest.Wait()
		expect("a", answer, answered)
	})
}
