package testenv

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"
)

// TimeRequests reports the time that serve takes for a request. Requests are made off the clock, a few
// at a time, so that they are in the CPU's cache as those are that a server has just read. The last of
// each batch is given to check once it has been served.
func TimeRequests(b *testing.B, next func() *http.Request, serve http.HandlerFunc, check func(*http.Request)) {
	var batch [16]*http.Request
	var writers [len(batch)]*httptest.ResponseRecorder
	run := func(n int) (perRequest []time.Duration) {
		for done := 0; done < n; done += len(batch) {
			for i := range batch {
				batch[i], writers[i] = next(), httptest.NewRecorder()
				writers[i].Header().Set("Server", "Caddy")
			}
			start := time.Now()
			for i, r := range batch {
				serve(writers[i], r)
			}
			perRequest = append(perRequest, time.Since(start)/time.Duration(len(batch)))
			check(batch[len(batch)-1])
		}
		return perRequest
	}
	run(2048) // for a key to earn its table
	b.ResetTimer()
	// The median leaves out the collections that the making of requests causes.
	times := slices.Sorted(slices.Values(run(b.N)))
	b.ReportMetric(float64(times[len(times)/2]), "ns/op")
}
