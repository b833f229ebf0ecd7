package replay

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

const fixture = "testdata/nonces-v1"

func save(t testing.TB, m *Memory, path string) {
	t.Helper()
	if err := m.Save(path); err != nil {
		t.Error(err)
	}
}

func load(t testing.TB, path string, capacity int) *Memory {
	t.Helper()
	m := NewMemory(capacity)
	if err := m.Load(path); err != nil {
		t.Fatal(err)
	}
	return m
}

func write(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "nonces")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestNoncesSurviveARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "new folder", "nonces")
		m, u := load(t, path, 10), use(1, "bot", time.Minute).withSkew(time.Minute).from(client, true)
		expect(t, "first use", m, u, nil)
		save(t, m, path)
		if mode := testbot.Must(os.Stat(path)).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("the file's mode is %v", mode)
		}
		expect(t, "at once", load(t, path, 10), u, ErrReplayed)
		expect(t, "in a store with no room", load(t, path, 0), u, ErrReplayed)

		time.Sleep(90 * time.Second)
		m = load(t, path, 10)
		m.sweepAll()
		expect(t, "within the skew", m, u, ErrReplayed)
		expect(t, "a new nonce within the skew", m, use(2, "bot", -40*time.Second).withSkew(time.Minute), nil)

		time.Sleep(time.Minute)
		for range 2 {
			save(t, load(t, path, 10), path)
			expect(t, "with a larger skew", load(t, path, 10), u.withSkew(time.Hour), ErrLate)
		}
	})
}

func TestLoweredSkewOutlastsNoRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, m := filepath.Join(t.TempDir(), "nonces"), NewMemory(10)
		expect(t, "before", m, use(1, "bot", time.Minute).withSkew(24*time.Hour), nil)
		save(t, m, path)
		m = load(t, path, 10)
		expect(t, "after", m, use(2, "bot", time.Minute), nil)
		time.Sleep(2 * time.Minute)
		if m.sweepAll(); m.Len() != 0 {
			t.Errorf("%d nonces are kept by the old skew", m.Len())
		}
	})
}

func TestProcessesShareAFile(t *testing.T) {
	const processes, each = 6, 100
	path := filepath.Join(t.TempDir(), "nonces")
	early := load(t, path, Capacity)
	var running sync.WaitGroup
	for p := range processes {
		running.Go(func() {
			m := NewMemory(Capacity)
			for i := range each {
				expect(t, "first use", m, use(p*each+i, "bot", time.Hour), nil)
			}
			save(t, m, path)
		})
	}
	running.Wait()
	expect(t, "its own nonce", early, use(-1, "bot", time.Hour), nil)
	for range 2 {
		if err := early.Load(path); err != nil || early.Len() != processes*each+1 {
			t.Errorf("a process that had started before has %d nonces, and got %v", early.Len(), err)
		}
	}
}

// The fixture was written at the start of synctest's time, with a skew of a minute. It has nonces 1
// to 3, which live an hour, and has forgotten one that expired ten minutes before.
func TestFormat1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := load(t, fixture, 100)
		want := []ShareFill{{Share{Named, "partner"}, 1, 80}, {Share{Registered, "https://bot.example"}, 1, 30}, {Share{Class: Discovered}, 1, 10}}
		if got := m.Fill(); !slices.Equal(got, want) || m.largestSkew() != 60 {
			t.Errorf("got %v with a skew of %d s", got, m.largestSkew())
		}
		for i := 1; i <= 3; i++ {
			expect(t, "saved", m, use(i, "bot", time.Hour), ErrReplayed)
		}
		expect(t, "forgotten", m, use(4, "bot", -10*time.Minute).withSkew(time.Hour), ErrLate)
		expect(t, "new", m, use(4, "bot", -9*time.Minute).withSkew(time.Hour), nil)
	})
}

// sealed returns a file with a valid checksum.
func sealed(body []byte) []byte {
	data := append([]byte(formatName+"1\n"), body...)
	sum := sha256.Sum256(data)
	return append(data, sum[:]...)
}

func TestDamagedFile(t *testing.T) {
	good := testbot.Must(os.ReadFile(fixture))
	body := good[len(formatName)+2 : len(good)-sha256.Size]
	for cause, data := range map[string][]byte{
		"is empty":                 nil,
		"does not start with":      []byte("<html>\n"),
		"is cut short":             good[:30],
		"checksum is wrong":        bytes.Replace(good, []byte("partner"), []byte("Partner"), 1),
		"cut short or altered":     good[:len(good)-1],
		"header is incomplete":     sealed(body[:11]),
		"share 0 is missing":       sealed(body[:12]),
		"an incomplete name":       sealed(body[:21]),
		"last nonce is incomplete": sealed(body[:len(body)-1]),
		"belongs to no share":      sealed(append(slices.Clone(body[:len(body)-1]), 9)),
	} {
		m, path := NewMemory(10), write(t, data)
		if err := m.Load(path); !errors.Is(err, errDamaged) || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), path) || m.Len() != 0 {
			t.Errorf("%s: got %v, and %d nonces", cause, err, m.Len())
		}
		expect(t, cause, m, use(1, "bot", time.Hour), nil)
		save(t, m, path)
		expect(t, cause+", once replaced", load(t, path, 10), use(1, "bot", time.Hour), ErrReplayed)
	}
}

func TestUnknownFileIsLeftAlone(t *testing.T) {
	data := []byte(formatName + "2\nmore")
	path := write(t, data)
	for path, cause := range map[string]string{path: "has format 2", t.TempDir(): "not a regular file"} {
		m := NewMemory(10)
		for _, err := range []error{m.Load(path), m.Load(path), m.Save(path)} {
			if err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v, want %q", err, cause)
			}
		}
	}
	if got := testbot.Must(os.ReadFile(path)); !bytes.Equal(got, data) {
		t.Errorf("the file became %q", got)
	}
}

func FuzzDecode(f *testing.F) {
	good := testbot.Must(os.ReadFile(fixture))
	f.Add(good)
	f.Add(good[len(formatName)+2 : len(good)-sha256.Size])
	f.Fuzz(func(t *testing.T, input []byte) {
		_, _ = decode(input)
		saved, err := decode(sealed(input))
		if err != nil {
			return
		}
		var again bytes.Buffer
		if err := saved.encode(&again); err != nil || !bytes.Equal(again.Bytes(), sealed(input)) {
			t.Errorf("encoded as %q, with %v", &again, err)
		}
		m := NewMemory(1)
		if m.merge(saved, time.Unix(0, 0)); m.Len() > len(saved.nonces) {
			t.Errorf("%d nonces became %d", len(saved.nonces), m.Len())
		}
	})
}

func BenchmarkSaveAndLoadAtCapacity(b *testing.B) {
	m, path := NewMemory(Capacity), filepath.Join(b.TempDir(), "nonces")
	for i := range Capacity {
		if err := m.Record(b.Context(), new(use(i, []string{"a", "b"}[i%2], time.Hour))); err != nil {
			b.Fatal(err)
		}
	}
	b.Run("save", func(b *testing.B) {
		for b.Loop() {
			save(b, m, path)
		}
	})
	b.Run("load", func(b *testing.B) {
		for b.Loop() {
			load(b, path, Capacity)
		}
	})
}
