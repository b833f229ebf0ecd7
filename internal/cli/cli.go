// Package cli holds the subcommands of `caddy web-bot-auth` that need no running server.
package cli

import (
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

// Commands returns the subcommands.
func Commands() []*cobra.Command { return nil }

// Printable escapes whatever in text a terminal would act on.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
