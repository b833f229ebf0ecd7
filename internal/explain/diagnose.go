package explain

import (
	"iter"

	"github.com/caddy-web-bot-auth/webbotauth/internal/httpsig"
	"github.com/caddy-web-bot-auth/webbotauth/internal/keys"
)

// Anyone can send a bad signature, so these limits bound the work of diagnosing one. Each guess costs
// one verification, or two with an RSA key that does not name its algorithm.
const (
	maxBaseBytes    = 32 << 10
	maxGuesses      = 128
	maxGuessedBytes = 2 << 20
)

// mistake is a way in which a signer got the base wrong.
type mistake struct {
	name string
	// cause says what the signer did, and what to do instead. It never holds a component's value.
	cause string
}

// diagnose returns the mistake under which a bad signature would have matched, or nil. The base is
// the right one for m.
func diagnose(signature *httpsig.Signature, key *keys.Key, base string, m *httpsig.Message) *mistake {
	for mistake, guess := range withinLimits(guesses(signature, base, m), base) {
		for _, algorithm := range key.Algorithms {
			if algorithm.Verify(key.Public, []byte(guess), signature.Value) {
				return mistake
			}
		}
	}
	return nil
}

// guesses yields mistakes, the likeliest first, each with the base that it leads to.
func guesses(signature *httpsig.Signature, base string, m *httpsig.Message) iter.Seq2[*mistake, string] {
	return func(yield func(*mistake, string) bool) {
		for _, source := range []iter.Seq2[*mistake, string]{knownGuesses(signature.Label, base, m), slipGuesses(signature.Components, base, m)} {
			for mistake, guess := range source {
				if !yield(mistake, guess) {
					return
				}
			}
		}
	}
}

// withinLimits leaves out the right base and any that was guessed before, and stops at the limits.
func withinLimits(all iter.Seq2[*mistake, string], right string) iter.Seq2[*mistake, string] {
	return func(yield func(*mistake, string) bool) {
		if len(right) > maxBaseBytes {
			return
		}
		tried, bytes := map[string]bool{}, 0
		for mistake, guess := range all {
			if guess == right || tried[guess] {
				continue
			}
			tried[guess] = true
			bytes += len(guess)
			if len(tried) > maxGuesses || bytes > maxGuessedBytes || !yield(mistake, guess) {
				return
			}
		}
	}
}
