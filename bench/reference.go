package main

import (
	"crypto/sha256"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// A reference is work by the standard library that the servers are compared with.
type reference []func()

// verifications checks distinct signatures, as one repeated would train the branch predictor.
func verifications(key *testbot.Key) reference {
	const signatures, baseBytes = 128, 350
	public := key.Private.Public()
	return generate(signatures, func() func() {
		base := randomBytes(baseBytes)
		signature := testbot.Must(key.Algorithm.Sign(key.Private, base))
		return func() {
			if !key.Algorithm.Verify(public, base, signature) {
				panic("a reference signature does not verify")
			}
		}
	})
}

func hashing(body []byte) reference { return reference{func() { sha256.Sum256(body) }} }

// cost returns the CPU time of one operation on the servers' core.
func (r reference) cost() (cost time.Duration) {
	onCores(cores[:1], func() {
		start := readClock(unix.CLOCK_THREAD_CPUTIME_ID)
		for _, operation := range r {
			operation()
		}
		cost = (readClock(unix.CLOCK_THREAD_CPUTIME_ID) - start) / time.Duration(len(r))
	})
	return cost
}

func readClock(id int32) time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(id, &now); err != nil {
		panic(err)
	}
	return time.Duration(now.Nano())
}
