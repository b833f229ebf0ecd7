// Bench measures the CPU that web_bot_auth adds to a request, beside bare Caddy and a baseline
// handler on httpsig-go, and prints Markdown tables. It needs a Unix system.
//
//	go run -C bench . [-run regexp] [-rounds n] [-scale x] [-profile folder]
//
// Each case starts three Caddy processes on loopback and warms them up. A round signs its requests
// beforehand and sends the same ones to all three, in short turns, over enough connections to keep
// each saturated. Between turns it times crypto/ed25519.Verify on the servers' core: that is the
// unit. A server's cost is its own CPU clock over the round, kernel and garbage collector included.
// On Linux the servers are pinned to the first core and the load generator to the last.
//
// The case "nginx" puts an nginx, with the config of docs/forward-auth.md, in front of each server
// and on its core. Nothing is fetched or resolved beyond loopback.
//
// The run fails unless every response has the intended status, and the plugin's counters, read
// between rounds, show the intended verdict for every request. At a small -scale a round holds too
// few garbage collections for its figures to mean much.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"runtime"
	"syscall"
)

// generatorCores also run Redis.
var generatorCores = cores[len(cores)-1:]

type options struct {
	cases    *regexp.Regexp
	rounds   int
	scale    float64
	profiles string
}

func main() {
	serveIfChild()
	o := options{cases: new(regexp.Regexp)}
	flag.TextVar(o.cases, "run", regexp.MustCompile("."), "run the cases whose name matches this `regexp`: "+scenarioNames())
	flag.IntVar(&o.rounds, "rounds", 5, "rounds for each case")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies the requests in a round")
	flag.StringVar(&o.profiles, "profile", "", "after each case's rounds, write a CPU profile of the plugin's server to `folder`/<case>.pprof")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, out io.Writer) error {
	if o.rounds < 1 || o.scale <= 0 {
		return errors.New("-rounds and -scale must be positive")
	}
	r := report{options: o, unpinned: pinProcess(generatorCores)}
	for _, s := range scenarios {
		if !o.cases.MatchString(s.name) {
			continue
		}
		if _, err := exec.LookPath(s.program()); s.program() != "" && err != nil {
			r.skipped = append(r.skipped, fmt.Sprintf("%s: %s is not installed", s.title, s.program()))
			continue
		}
		if s.nginx && runtime.GOOS != "linux" {
			r.skipped = append(r.skipped, s.title+": nginx's CPU time can be read only on Linux")
			continue
		}
		fmt.Fprintln(os.Stderr, "measuring", s.name)
		rounds, err := measure(ctx, s, o)
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, cmp.Or(context.Cause(ctx), err))
		}
		r.results = append(r.results, result{s, rounds})
	}
	if len(r.results)+len(r.skipped) == 0 {
		return fmt.Errorf("no case matches %q; the cases are %s", o.cases, scenarioNames())
	}
	_, err := io.WriteString(out, r.markdown())
	return err
}
