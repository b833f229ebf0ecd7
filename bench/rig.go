package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

const redisProgram = "redis-server"

// A rig is the processes of one scenario. None is shared, so no case inherits another's heap or tables.
type rig struct {
	*traffic
	dir         string
	replayStore string
	dns         *testbot.DNS // knows no names
	servers     [roles]*server
	children    []*exec.Cmd
}

// A server is one Caddy process, any nginx in front of it, and the connections to the first of them.
type server struct {
	role        role
	port, admin int
	entrance    int // the port that takes the load
	nginx       *os.Process
	stdin       io.Writer
	stdout      io.Reader
	connections []connection
}

func newRig(s scenario) *rig {
	return &rig{traffic: newTraffic(s), dns: testbot.NewDNS(), dir: testbot.Must(os.MkdirTemp("", "webbotauth-bench"))}
}

func (r *rig) caFile() string     { return filepath.Join(r.dir, "ca.pem") }
func (r *rig) robotsFile() string { return filepath.Join(r.dir, "robots.txt") }
func (r *rig) logFile() string    { return filepath.Join(r.dir, "log") }

func (r *rig) start(ctx context.Context) error {
	if err := os.WriteFile(r.caFile(), ca.PEM(), 0o600); err != nil {
		return err
	}
	if err := os.WriteFile(r.robotsFile(), []byte(robotsTxt), 0o600); err != nil {
		return err
	}
	if r.redis {
		port := testbot.FreePort()
		r.replayStore = "redis://" + loopback(port)
		cmd := exec.CommandContext(ctx, redisProgram, "--bind", "127.0.0.1", "--port", fmt.Sprint(port), "--save", "", "--dir", r.dir)
		if err := r.spawn(cmd, generatorCores, port); err != nil {
			return fmt.Errorf("starting Redis: %w", err)
		}
	}
	for role := range roles {
		s := &server{role: role, port: testbot.FreePort(), admin: testbot.FreePort()}
		r.servers[role], s.entrance = s, s.port
		if err := r.startCaddy(ctx, s); err != nil {
			return fmt.Errorf("starting %s: %w", role, err)
		}
		if r.nginx {
			if err := r.startNginx(ctx, s); err != nil {
				return fmt.Errorf("starting nginx: %w", err)
			}
		}
	}
	return r.servers[plugin].awaitKeySets(ctx, r.agents)
}

func (r *rig) startCaddy(ctx context.Context, s *server) error {
	config := filepath.Join(r.dir, fmt.Sprint(s.port, ".json"))
	if err := os.WriteFile(config, testbot.Must(json.Marshal(r.config(s))), 0o600); err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, testbot.Must(os.Executable()), "run", "--config", config)
	home := filepath.Join(r.dir, fmt.Sprint("caddy-", s.port))
	cmd.Env = append(os.Environ(), asCaddy+"=1", fmt.Sprint("GOMAXPROCS=", r.cores),
		"XDG_DATA_HOME="+home+"/data", "XDG_CONFIG_HOME="+home+"/config", "XDG_CACHE_HOME="+home+"/cache")
	s.stdin, s.stdout = testbot.Must(cmd.StdinPipe()), testbot.Must(cmd.StdoutPipe())
	return r.spawn(cmd, cores[:min(r.cores, len(cores))], s.port)
}

// spawn starts a child on these cores, and waits until it listens.
func (r *rig) spawn(cmd *exec.Cmd, cores []int, port int) error {
	output, err := os.OpenFile(r.logFile(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()
	cmd.Stderr = output
	if onCores(cores, func() { err = cmd.Start() }); err != nil {
		return err
	}
	r.children = append(r.children, cmd)
	return testbot.AwaitPort(port)
}

// connect opens a server's connections unless it has them. Caddy would close any that were opened
// long before their first request.
func (r *rig) connect(ctx context.Context, s *server) error {
	for len(s.connections) < r.connections {
		c, err := dial(ctx, loopback(s.entrance), r.http2)
		if err != nil {
			return err
		}
		s.connections = append(s.connections, c)
	}
	return nil
}

// logTail returns the end of what the children wrote, to explain a failure.
func (r *rig) logTail() []byte {
	text, _ := os.ReadFile(r.logFile())
	return text[max(0, len(text)-2000):]
}

func (r *rig) stop() {
	for _, cmd := range slices.Backward(r.children) {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	for _, s := range r.servers {
		if s != nil {
			for _, c := range s.connections {
				c.Close()
			}
		}
	}
	r.directory.Close()
	r.dns.Close()
	_ = os.RemoveAll(r.dir)
}

// cpuTime asks the server how much CPU it has used.
func (s *server) cpuTime() (used cpu, err error) {
	if _, err := fmt.Fprintln(s.stdin); err != nil {
		return used, err
	}
	if _, err := fmt.Fscanln(s.stdout, &used.caddy); err != nil || s.nginx == nil {
		return used, err
	}
	used.nginx, err = cpuTimeOf(s.nginx)
	return used, err
}
