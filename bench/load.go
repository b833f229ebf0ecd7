package main

import (
	"fmt"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
)

// patience bounds every wait for a server.
const patience = 2 * time.Minute

// cpu is the CPU time of a server's processes.
type cpu struct{ caddy, nginx time.Duration }

// A sample is what one server took to answer some requests.
type sample struct {
	cpu       cpu
	elapsed   time.Duration
	latencies []time.Duration
}

// load deals the requests out to the connections, sends them as fast as the server answers, and
// adds the timings to the sample. Every response must have the status that is due from this role.
func (s *sample) load(connections []connection, requests []request, from role) error {
	encoded := make([]net.Buffers, len(requests))
	for i, r := range requests {
		encoded[i] = connections[i%len(connections)].encode(r)
	}
	latencies := make([]time.Duration, len(requests))

	var group errgroup.Group
	start := time.Now()
	for first, c := range connections {
		group.Go(func() error {
			if err := c.SetDeadline(start.Add(patience)); err != nil {
				return err
			}
			for i := first; i < len(encoded); i += len(connections) {
				sent := time.Now()
				if _, err := encoded[i].WriteTo(c); err != nil {
					return err
				}
				got, err := c.receive()
				if err != nil {
					return err
				}
				if want := requests[i].statuses[from]; got != want {
					return fmt.Errorf("a response has status %d, not %d", got, want)
				}
				latencies[i] = time.Since(sent)
			}
			return nil
		})
	}
	err := group.Wait()
	s.elapsed += time.Since(start)
	s.latencies = append(s.latencies, latencies...)
	return err
}
