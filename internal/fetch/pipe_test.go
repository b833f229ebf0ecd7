//go:build unix

package fetch

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/stall"
	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// A pipe that nobody writes to stands for a stalled network mount.
func TestStalledFileHoldsNothingUp(t *testing.T) {
	path, pipe := filepath.Join(t.TempDir(), "file"), filepath.Join(t.TempDir(), "pipe")
	write(t, path, "1")
	kind, options := textKind(), Options{Timeout: time.Second}
	file := testbot.Must(Open(NewFetcher(options), kind, path, Forever))
	if err := errors.Join(os.Remove(path), syscall.Mkfifo(pipe, 0o600), os.Symlink(pipe, path)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { testbot.Must(os.OpenFile(pipe, os.O_RDWR, 0)).Close() }) // ends the hung call

	if err := file.Refresh(t.Context()); err == nil || !strings.HasPrefix(err.Error(), path+": no answer within") {
		t.Errorf("a refresh gave %v", err)
	}
	expectText(t, file.Get(t.Context()), "1")
	if _, err := Open(NewFetcher(options), kind, path, Forever); !errors.Is(err, stall.ErrStalled) {
		t.Errorf("a reload gave %v", err)
	}

	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	write(t, path, "2")
	if err := file.Refresh(t.Context()); err != nil {
		t.Errorf("a file in the pipe's place gave %v", err)
	}
	expectText(t, file.Status(), "2")
}
