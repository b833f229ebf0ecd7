package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	_ "github.com/caddyserver/caddy/v2/modules/standard"
	"golang.org/x/sys/unix"
)

// asCaddy is the environment variable that makes this program act as the caddy command.
const asCaddy = "WEBBOTAUTH_BENCH_AS_CADDY"

// serveIfChild returns only in the parent. A child answers each line of input with its CPU time in
// nanoseconds, and exits when its input ends, so it cannot outlive the parent.
func serveIfChild() {
	if os.Getenv(asCaddy) == "" {
		return
	}
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			fmt.Println(readClock(unix.CLOCK_PROCESS_CPUTIME_ID).Nanoseconds())
		}
		os.Exit(0)
	}()
	caddycmd.Main()
	os.Exit(0)
}

func init() { caddy.RegisterModule(drainHandler{}) }

// drainHandler reads the request body, as an application would and `respond` does not.
type drainHandler struct{}

func (drainHandler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.drain", New: func() caddy.Module { return new(drainHandler) }}
}

func (drainHandler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	// Hiding Discard's ReadFrom gives reads of 32 KiB, as in reverse_proxy, in place of 8 KiB.
	if _, err := io.Copy(struct{ io.Writer }{io.Discard}, r.Body); err != nil {
		return err
	}
	return next.ServeHTTP(w, r)
}
