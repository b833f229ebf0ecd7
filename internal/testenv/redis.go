package testenv

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// Redis is a redis-server on loopback that ends with the test.
type Redis struct {
	Port int

	t    testing.TB
	args []string
	cmd  *exec.Cmd
}

// StartRedis starts one on a free port. Later arguments override earlier ones, and "PORT" among
// them stands for that port.
func StartRedis(t testing.TB, args ...string) *Redis {
	r := &Redis{Port: testbot.FreePort(), t: t}
	for _, arg := range append([]string{"--bind", "127.0.0.1", "--port", "PORT", "--save", "", "--dir", t.TempDir()}, args...) {
		if arg == "PORT" {
			arg = fmt.Sprint(r.Port)
		}
		r.args = append(r.args, arg)
	}
	r.Start()
	t.Cleanup(r.Stop)
	return r
}

// URL is the value for replay_store.
func (r *Redis) URL() string { return fmt.Sprint("redis://127.0.0.1:", r.Port) }

// Start starts the server again after Stop.
func (r *Redis) Start() {
	r.cmd = exec.CommandContext(r.t.Context(), Program(r.t, "redis-server"), r.args...)
	if err := r.cmd.Start(); err != nil {
		r.t.Fatal(err)
	}
	if err := testbot.AwaitPort(r.Port); err != nil {
		r.t.Fatal(err)
	}
}

// Stop kills the server.
func (r *Redis) Stop() {
	_ = r.cmd.Process.Kill()
	_ = r.cmd.Wait()
}
