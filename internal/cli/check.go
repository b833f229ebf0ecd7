package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddy-web-bot-auth/webbotauth/internal/check"
	"github.com/caddy-web-bot-auth/webbotauth/internal/fetch"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check URL",
		Short: "Tests a key directory, point by point",
		Long: `Fetches a bot's key directory as a verifier does, and reports on each requirement, with the
fix. A bare origin means its well-known directory. The exit status is 1 if there is a failure;
warnings do not count. Cloudflare has stricter rules and gets a separate answer, which does not
change the exit status.`,
		Example: "  caddy web-bot-auth check https://bot.example",
		Args:    cobra.ExactArgs(1),
	}
	caFile := cmd.Flags().String("ca-file", "", caFileUsage)
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		fetcher, err := newFetcher(*caFile, fetch.Options{})
		if err != nil {
			return err
		}
		defer fetcher.Close()
		report := check.Directory(fetcher, args[0], time.Now())
		if *asJSON {
			err = PrintJSON(cmd.OutOrStdout(), report)
		} else {
			err = describeReport(report).print(cmd)
		}
		if err == nil && !report.OK {
			err = errors.New("the directory has failures")
		}
		return err
	}
	return cmd
}

func describeReport(report *check.Report) *lines {
	out := &lines{}
	if report.URL != "" {
		out.add("%s", report.URL)
		out.add("")
	}
	out.addFindings(report.Findings)
	out.add("")
	if report.Cloudflare.OK {
		out.add("Cloudflare: the directory meets its rules.")
	} else {
		out.add("Cloudflare: the directory does not meet its rules.")
	}
	out.addFindings(report.Cloudflare.Findings)
	out.add("")
	out.add("Next: %s", report.Next)
	return out
}

func (l *lines) addFindings(findings []check.Finding) {
	for _, f := range findings {
		l.add("%-8s %-13s %s", f.Level, f.Check, f.Detail)
		if f.Fix != "" {
			l.add("%-22s Fix: %s", "", f.Fix)
		}
	}
}
