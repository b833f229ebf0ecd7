package traffic

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Err says why there can be no report, if the logs have lines but none that could be used.
func (c *Counter) Err() error {
	dated := c.all.Requests + c.left.Earlier
	switch {
	case dated == 0 && c.left.Undated > 0:
		return errors.New("no entry has a time that can be read, so none can be selected by time; " + timeAdvice)
	case dated+c.left.OtherSite == 0 && len(c.left.Lines) > 0:
		return c.left.Lines.Err()
	}
	return nil
}

const timeAdvice = "keep the log's time_key, and use one of Caddy's named values for time_format"

// notes say what a reader must know to take the figures rightly.
func (c *Counter) notes(r *Report) []string {
	notes := []string{}
	add := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }

	switch unchecked := r.AllBots.Unchecked; {
	case unchecked > 0 && unchecked == r.AllBots.Requests:
		add("Nothing here is proved. The log has no verdicts, so bots are counted by what they claim, and anyone can send any User-Agent. " +
			`To tell real bots from impostors, add "crawlers" to the site's web_bot_auth block.`)
	case unchecked > 0:
		add("The log has no verdict on %s, as the site did not check such claims at the time. They are counted by claim, and are not proved.",
			plural(unchecked, "request"))
	}
	if c.all.WouldRefuse > 0 {
		add(`Without "observe", the rules would have refused %s.`, plural(c.all.WouldRefuse, "more request"))
	}
	if r.Requests == 0 && r.LeftOut.OtherSite > 0 {
		var hosts []string
		for _, item := range topOf(&c.otherSites).Items {
			hosts = append(hosts, item.Value)
		}
		add("The log's other sites include %s.", strings.Join(hosts[:min(len(hosts), 5)], ", "))
	}
	if r.Requests == 0 && r.LeftOut.Earlier > 0 {
		add("The log has %s from before %s.", plural(r.LeftOut.Earlier, "request"), c.filter.Since.UTC().Format(timeLayout+" MST"))
	}
	if undated := r.LeftOut.Undated; undated > 0 {
		from := "the charts"
		if !c.filter.Since.IsZero() {
			from = "the report"
		}
		add("Left out of %s: %s without a plausible time. If that is unexpected, %s.", from, plural(undated, "request"), timeAdvice)
	}
	if c.further.Requests > 0 {
		add("There are more than %s, so the rest share the row %s.", plural(maxBots, "bot"), furtherBots)
	}
	for _, problem := range slices.Sorted(maps.Keys(r.LeftOut.Lines)) {
		add("Skipped %s: %s.", plural(r.LeftOut.Lines[problem], "line"), string(problem))
	}
	return notes
}
