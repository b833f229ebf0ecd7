package cli

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progressDelay keeps short work from flashing a bar.
const progressDelay = 500 * time.Millisecond

// progressBar shows how many bytes have been written to it, if the work takes long and w is a terminal.
// It never fails, as the work matters more than its display.
type progressBar struct {
	w          io.Writer
	size, done int64
	start      time.Time
	bar        *progressbar.ProgressBar
}

// newProgressBar takes -1 for a size that is not known.
func newProgressBar(w io.Writer, size int64) *progressBar {
	if !isTerminal(w) {
		w = nil
	}
	return &progressBar{w: w, size: size, start: time.Now()}
}

func (p *progressBar) Write(data []byte) (int, error) {
	p.done += int64(len(data))
	if p.bar == nil && p.w != nil && time.Since(p.start) > progressDelay {
		p.bar = progressbar.NewOptions64(p.size, progressbar.OptionSetWriter(p.w), progressbar.OptionSetDescription("Reading"),
			progressbar.OptionShowBytes(true), progressbar.OptionShowCount(), progressbar.OptionSetWidth(20),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0))
	}
	if p.bar != nil {
		_ = p.bar.Set64(p.done) // fails if a live log has grown past its size
	}
	return len(data), nil
}

// Close erases the bar.
func (p *progressBar) Close() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}

// isTerminal takes an io.Reader or an io.Writer.
func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
