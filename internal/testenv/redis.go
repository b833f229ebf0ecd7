package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// Redis is a redis-server on loopback that ends with the test.
type Redis struct {
	Port int

	t      testing.TB
	scheme string
	args   []string
	cmd    *exec.Cmd
}

// StartRedis starts one on a free port. Later arguments override earlier ones, and "PORT" among
// them stands for that port.
func StartRedis(t testing.TB, args ...string) *Redis {
	r := &Redis{Port: testbot.FreePort(), t: t, scheme: "redis"}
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

// StartRedisTLS is like StartRedis, but the server speaks only TLS, with a certificate from ca for
// 127.0.0.1.
func StartRedisTLS(t testing.TB, ca *testbot.CA, args ...string) *Redis {
	bundle := filepath.Join(t.TempDir(), "redis.pem")
	if err := os.WriteFile(bundle, testbot.Bundle(ca.Server("127.0.0.1")), 0o600); err != nil {
		t.Fatal(err)
	}
	r := StartRedis(t, append([]string{
		"--port", "0", "--tls-port", "PORT", "--tls-auth-clients", "no", "--tls-cert-file", bundle, "--tls-key-file", bundle,
	}, args...)...)
	r.scheme = "rediss"
	return r
}

// URL is the value for replay_store.
func (r *Redis) URL() string { return fmt.Sprint(r.scheme, "://127.0.0.1:", r.Port) }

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
