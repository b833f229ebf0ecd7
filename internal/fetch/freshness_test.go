package fetch

import (
	"net/http"
	"testing"
	"time"
)

func TestFreshness(t *testing.T) {
	now := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	at := func(d time.Duration) []string { return []string{now.Add(d).Format(http.TimeFormat)} }
	limits := freshnessLimits{least: time.Minute, unstated: time.Hour, most: 24 * time.Hour}
	for _, test := range []struct {
		header http.Header
		want   time.Duration
	}{
		{http.Header{}, time.Hour},
		{http.Header{"Cache-Control": {"public"}}, time.Hour},
		{http.Header{"Cache-Control": {"no-store, no-transform"}}, time.Minute},
		{http.Header{"Cache-Control": {"max-age=600", "No-Cache"}}, time.Minute},
		{http.Header{"Cache-Control": {`no-cache="set-cookie", Max-Age="600", s-maxage=9000`}}, 10 * time.Minute},
		{http.Header{"Cache-Control": {"max-age=900, max-age=600"}}, 10 * time.Minute},
		{http.Header{"Cache-Control": {"max-age=soon"}}, time.Minute},
		{http.Header{"Cache-Control": {"max-age=99999999999999999999999"}}, 24 * time.Hour},
		{http.Header{"Cache-Control": {"max-age=600"}, "Age": {"120"}}, 8 * time.Minute},
		{http.Header{"Cache-Control": {"max-age=600"}, "Date": at(-3 * time.Minute)}, 7 * time.Minute},
		{http.Header{"Cache-Control": {"max-age=600"}, "Expires": at(5 * time.Hour)}, 10 * time.Minute},
		{http.Header{"Expires": at(5 * time.Hour), "Date": at(3 * time.Hour)}, 2 * time.Hour},
		{http.Header{"Expires": {"0"}}, time.Minute},
	} {
		if got := limits.freshness(test.header, test.header, now); got != test.want {
			t.Errorf("%v: got %v, want %v", test.header, got, test.want)
		}
	}
}
