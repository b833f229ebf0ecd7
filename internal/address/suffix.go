package address

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
	"golang.org/x/net/publicsuffix"
)

var domainNames = idna.New(idna.MapForLookup(), idna.VerifyDNSLength(true))

// cloudSuffixes name the machines of all of a cloud's customers, but are not public suffixes.
var cloudSuffixes = []string{"googleusercontent.com", "bc.googleusercontent.com", "amazonaws.com", "compute.amazonaws.com", "compute-1.amazonaws.com"}

// NormalSuffix returns a domain suffix as [Resolver.Confirm] needs it: in lower case and ASCII, and
// without a leading "*." or outer dots. It refuses a suffix under which anyone can have a name.
func NormalSuffix(text string) (string, error) {
	suffix, err := domainNames.ToASCII(strings.Trim(strings.TrimPrefix(text, "*."), "."))
	if err != nil || !utf8.ValidString(text) || strings.HasSuffix(suffix, ".") {
		return "", fmt.Errorf("%.80q is not a domain suffix, such as googlebot.com", text)
	}
	if _, err := netip.ParseAddr(suffix); err == nil {
		return "", fmt.Errorf("%q is an address, not a domain suffix such as googlebot.com", text)
	}
	if public, _ := publicsuffix.PublicSuffix(suffix); public == suffix || slices.Contains(cloudSuffixes, suffix) {
		return "", fmt.Errorf("anyone can have a name under %q; give the bot's own domain, such as googlebot.com", text)
	}
	return suffix, nil
}

// under reports whether a rooted name is one of the suffixes, or below one.
func under(name string, suffixes []string) bool {
	// An escaped dot does not end a label: `evil\.googlebot.com.` is directly under com.
	if strings.Contains(name, `\`) {
		return false
	}
	name = "." + strings.ToLower(name)
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, "."+suffix+".") })
}
