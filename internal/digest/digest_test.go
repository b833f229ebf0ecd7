package digest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

func sumsOf(content []byte) Sums {
	sum := sha256.Sum256(content)
	return Sums{"sha-256": sum[:]}
}

// post returns a request of unknown length.
func post(ctx context.Context, parts ...io.Reader) *http.Request {
	return httptest.NewRequestWithContext(ctx, http.MethodPost, "/", io.MultiReader(parts...))
}

// TestBodyIsWholeAfterAnyOutcome tries sizes around the chunk size and the limit, checked once or twice.
func TestBodyIsWholeAfterAnyOutcome(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	near := func() int { return max(0, random.IntN(4)*chunkSize+random.IntN(3)-1) }
	var budget Budget
	for range 500 {
		content := make([]byte, near())
		_, _ = source.Read(content)
		wrap := []func(io.Reader) io.Reader{iotest.HalfReader, iotest.DataErrReader}[random.IntN(2)]
		r, body := post(t.Context(), wrap(bytes.NewReader(content))), new(Body)
		for range 1 + random.IntN(2) {
			limit, sums, want := near(), sumsOf(content), error(nil)
			if random.IntN(2) == 0 {
				sums, want = sumsOf([]byte("other")), ErrMismatch
			}
			if len(content) > limit {
				want = ErrTooLarge
			}
			if err := body.Check(r, sums, int64(limit), &budget, Holder{Agent: "a"}); !errors.Is(err, want) {
				t.Fatalf("%d bytes with limit %d: got %v, want %v", len(content), limit, err, want)
			}
		}
		if err := iotest.TestReader(r.Body, content); err != nil || budget.Held() != 0 {
			t.Fatalf("%d bytes: %.200v; %d bytes still held", len(content), err, budget.Held())
		}
	}
}

func TestDeclaredOversizeIsNotRead(t *testing.T) {
	r := post(t.Context(), iotest.ErrReader(errors.New("read")))
	r.ContentLength = 11
	var budget Budget
	if err := new(Body).Check(r, sumsOf(nil), 10, &budget, Holder{Agent: "a"}); !errors.Is(err, ErrTooLarge) || budget.Held() != 0 {
		t.Errorf("got %v, holding %d", err, budget.Held())
	}
}

func TestReadErrorReachesTheNextHandler(t *testing.T) {
	r := post(t.Context(), strings.NewReader("part"), iotest.ErrReader(io.ErrUnexpectedEOF))
	if err := new(Body).Check(r, sumsOf([]byte("part")), 10, new(Budget), Holder{Agent: "a"}); !errors.Is(err, ErrIncomplete) {
		t.Errorf("got %v", err)
	}
	if got, err := io.ReadAll(r.Body); string(got) != "part" || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the next handler got %q, %v", got, err)
	}
}

func TestSlowSender(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		go func() {
			for range 10 {
				_, _ = writer.Write([]byte("x"))
				time.Sleep(7 * time.Second)
			}
			writer.Close()
		}()
		var budget Budget
		r, body, start := post(t.Context(), reader), new(Body), time.Now()
		r.ContentLength = 10 << 20
		for range 2 { // a second signature does not get a second wait
			if err := body.Check(r, sumsOf(nil), 10<<20, &budget, Holder{Agent: "a"}); !errors.Is(err, ErrSlow) || time.Since(start) != Timeout || budget.Held() != chunkSize {
				t.Errorf("got %v after %v, holding %d", err, time.Since(start), budget.Held())
			}
		}
		if got, err := io.ReadAll(r.Body); string(got) != "xxxxxxxxxx" || err != nil || budget.Held() != 0 {
			t.Errorf("the next handler got %q, %v, holding %d", got, err, budget.Held())
		}
	})
}

func TestBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var budget Budget
		ctx, endRequests := context.WithCancel(t.Context())
		check := func(share string, want error) {
			t.Helper()
			r := post(ctx, strings.NewReader("body"))
			if err := new(Body).Check(r, sumsOf([]byte("body")), 10, &budget, Holder{Agent: share}); !errors.Is(err, want) {
				t.Errorf("%s: got %v, want %v", share, err, want)
			}
			if want != nil {
				if got, _ := io.ReadAll(r.Body); string(got) != "body" {
					t.Errorf("%s: the next handler got %q", share, got)
				}
			}
		}
		var others []*reservation
		for _, share := range []string{"a", "b", "c", "d"} {
			others = append(others, budget.reserve(Holder{Agent: share}, 10))
			others[len(others)-1].grow(MaxShare - chunkSize)
			check(share, nil)
			check(share, ErrBusy)
		}
		check("e", ErrBusy)

		endRequests()
		for _, l := range others {
			l.end()
		}
		if synctest.Wait(); budget.Held() != 0 || len(maps.Collect(budget.quota.All())) != 0 {
			t.Errorf("unread bodies still hold %d bytes", budget.Held())
		}
	})
}

func TestStalledSenderIsDrained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		sent := strings.Repeat("x", 10*chunkSize+5)
		var budget Budget
		r := post(t.Context(), strings.NewReader(sent), reader)
		if err := new(Body).Check(r, sumsOf(nil), 10<<20, &budget, Holder{Agent: "a"}); !errors.Is(err, ErrSlow) {
			t.Fatal(err)
		}
		received := make(chan []byte)
		go func() {
			all, _ := io.ReadAll(r.Body)
			received <- all
		}()
		if synctest.Wait(); budget.Held() != chunkSize {
			t.Errorf("%d bytes are held while the sender stalls", budget.Held())
		}
		_, _ = io.WriteString(writer, "more")
		if synctest.Wait(); budget.Held() != 0 {
			t.Error("buffering went on after the timeout")
		}
		_, _ = io.WriteString(writer, "end")
		writer.Close()
		if got := <-received; string(got) != sent+"moreend" || budget.Held() != 0 {
			t.Errorf("the next handler got %d bytes, and %d are held", len(got), budget.Held())
		}
	})
}
