package claims

import (
	"fmt"
	"testing"
)

func TestFrequentClaimsSurviveAFlood(t *testing.T) {
	var c Counter
	for i := range 100_000 {
		c.Add(fmt.Sprint("noise", i))
		if i%10 == 0 {
			c.Add("often")
		}
		if i%50 == 0 {
			c.Add("sometimes")
		}
	}
	all := c.All()
	if len(all) > capacity || all[0].Agent != "often" || all[1].Agent != "sometimes" || all[0].Count > 10_000 || all[0].Count < 9_000 {
		t.Errorf("got %d claims, starting with %v", len(all), all[:2])
	}
}
