package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// turnPerConnection is how many requests a connection sends in one turn. Turns are short so that
// the machine's changes of pace fall on all servers alike.
const turnPerConnection = 32

// A round is one batch of requests, answered by every server.
type round struct {
	samples [roles]sample
	// unit is one ed25519.Verify, and standard is the standard library's cryptography for one request.
	unit, standard time.Duration
}

// A trial is a rig, and the references to time beside it.
type trial struct {
	*rig
	unit, standard reference
}

func measure(ctx context.Context, s scenario, o options) (rounds []round, err error) {
	t := trial{rig: newRig(s.complete(o)), unit: verifications(stranger)}
	defer func() {
		if err != nil {
			err = fmt.Errorf("%w\nThe servers' log ends:\n%s", err, t.logTail())
		}
		t.stop()
	}()
	if t.standard = hashing(t.body); len(t.body) == 0 {
		t.standard = verifications(t.signers[0].key)
	}
	if err := t.start(ctx); err != nil {
		return nil, err
	}
	if err := t.prime(ctx); err != nil {
		return nil, err
	}
	primed, err := t.servers[plugin].tableBytes(ctx)
	if err != nil {
		return nil, err
	}
	rounds = make([]round, 1+o.rounds)
	for i := range rounds {
		requests := t.batch(t.requests)
		if err := t.servers[plugin].expect(ctx, requests, func() error { return t.play(ctx, requests, &rounds[i], i) }); err != nil {
			return nil, err
		}
	}
	rounds = rounds[1:] // the first only warms up
	if o.profiles != "" {
		if err := t.profile(ctx, o.profiles, rounds); err != nil {
			return nil, err
		}
	}
	return rounds, t.checkTables(ctx, primed)
}

// checkTables fails unless cold keys stayed cold, and the others had their tables before the rounds.
func (t trial) checkTables(ctx context.Context, primed int) error {
	held, err := t.servers[plugin].tableBytes(ctx)
	if err == nil && (held != primed || (held > 0) != (t.priming() > 0)) {
		err = fmt.Errorf("the plugin had %d bytes of tables after %d valid signatures, and %d after the rounds; check the table thresholds", primed, t.priming(), held)
	}
	return err
}

// send loads one server.
func (t trial) send(ctx context.Context, to role, requests []request, into *sample) error {
	s := t.servers[to]
	err := t.connect(ctx, s)
	if err == nil {
		err = into.load(s.connections, requests, to)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", to, err)
	}
	return nil
}

// prime earns the keys their tables, and has the plugin look up the fake's address.
func (t trial) prime(ctx context.Context) error {
	requests := t.valid(t.priming())
	if t.visitors != nil && !t.nginx {
		requests = append(requests, fake.request())
	}
	return t.servers[plugin].expect(ctx, requests, func() error { return t.send(ctx, plugin, requests, new(sample)) })
}

// play fills in a round. The CPU clocks span all of it, so they count what a server does after its turn.
func (t trial) play(ctx context.Context, batch []request, r *round, number int) error {
	turns := slices.Collect(slices.Chunk(batch, t.connections*turnPerConnection))
	runtime.GC() // now, and not while a server waits for requests

	before, err := t.cpuTimes()
	if err != nil {
		return err
	}
	for i, requests := range turns {
		r.unit += t.unit.cost() / time.Duration(len(turns))
		r.standard += t.standard.cost() / time.Duration(len(turns))
		for place := range roles {
			to := (place + role(number+i)) % roles
			if err := t.send(ctx, to, requests, &r.samples[to]); err != nil {
				return err
			}
		}
	}
	after, err := t.cpuTimes()
	for role := range roles {
		r.samples[role].cpu = cpu{after[role].caddy - before[role].caddy, after[role].nginx - before[role].nginx}
	}
	return err
}

func (t trial) cpuTimes() (times [roles]cpu, err error) {
	for role, s := range t.servers {
		if times[role], err = s.cpuTime(); err != nil {
			return times, fmt.Errorf("reading the CPU time of %s: %w", s.role, err)
		}
	}
	return times, nil
}

// profile gives the plugin's server as much work again as it had in the rounds, under the profiler.
func (t trial) profile(ctx context.Context, folder string, rounds []round) error {
	if err := os.MkdirAll(folder, 0o750); err != nil {
		return err
	}
	duration := time.Second
	for _, r := range rounds {
		duration += r.samples[plugin].elapsed
	}
	s, requests := t.servers[plugin], t.batch(len(rounds)*t.requests)
	return s.expect(ctx, requests, func() error {
		var group errgroup.Group
		group.Go(func() error {
			profile, err := s.get(ctx, fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", duration.Seconds()))
			if err != nil {
				return err
			}
			return os.WriteFile(filepath.Join(folder, t.name+".pprof"), profile, 0o600)
		})
		group.Go(func() error { return t.send(ctx, plugin, requests, new(sample)) })
		return group.Wait()
	})
}
