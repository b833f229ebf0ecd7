package main

import (
	"fmt"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
)

// patience bounds every wait for a server.
const patience = 2 * time.Minute

// A sample is what one server took to answer some requests.
type sample struct {
	cpu, elapsed time.Duration
	latencies    []time.Duration
}

// load deals the requests out to the connections, sends them as fast as the server answers, and
// adds the timings to the sample. Every response must have this status.
func (s *sample) load(connections []connection, requests []request, status int) error {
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
				if got != status {
					return fmt.Errorf("a response has status %d, not %d", got, status)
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
