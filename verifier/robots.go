package verifier

import (
	"time"

	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
	"github.com/caddy-web-bot-auth/webbotauth/internal/robots"
)

// maxRobotsServed is more than the part that is enforced, so that a long file is still published whole.
const maxRobotsServed = 8 * robots.MaxBytes

var robotsTxt = &fetch.Kind[robots.File]{
	Noun: "robots", Limit: maxRobotsServed, Truncate: true, Parse: robots.Parse, Skipped: (*robots.File).Skipped,
	Accept:   func(string) string { return "text/plain, */*;q=0.1" },
	MinFresh: time.Minute, DefaultFresh: time.Minute, MaxFresh: time.Minute, MaxStale: fetch.Forever,
	RedirectFix: "name the URL that answers with the file", AllowHTTP: true, Stored: true,
}

// OpenRobots keeps the robots.txt in a file or at a URL fresh, along with the store's other sources.
// It serves this project's Caddy handler, and its result may change in any release.
func (s *Store) OpenRobots(location string) (*fetch.Document[robots.File], error) {
	document, err := fetch.Open(s.fetcher, robotsTxt, location, fetch.Forever)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.others[document] = documentSource(Source{Kind: SourceRobots}, document, nil)
	return document, nil
}
