package robots

import "bytes"

// Bystander is a bot that is not blocked, but would follow the group of one that is, as Applebot
// follows Googlebot's if it has none of its own.
type Bystander struct {
	Token  string
	Policy *Policy // what it follows in the file as written
}

// Publish returns the file as written, after a group that disallows everything to the blocked tokens
// and a group for each bystander that repeats its policy.
//
// Crawlers merge the groups that name them, and an Allow could then outrank the new rule. So the
// lines that name a blocked token become comments. So do the rules that are left without a
// User-agent line, as they would join the group above them.
func (f *File) Publish(blocked []string, bystanders []Bystander) []byte {
	if len(blocked) == 0 {
		return []byte(f.text)
	}
	var out bytes.Buffer
	isBlocked := make(map[string]bool, len(blocked))
	for _, token := range blocked {
		if key := Key(token); !isBlocked[key] {
			isBlocked[key] = true
			out.WriteString("User-agent: " + token + "\n")
		}
	}
	out.WriteString("Disallow: /\n\n")
	for _, b := range bystanders {
		b.writeGroup(&out)
	}
	hasAgent := false
	for l := range lines(f.text) {
		keep := true
		switch l.field {
		case userAgent:
			keep = !isBlocked[Key(l.value)]
			hasAgent = keep || (hasAgent && !l.startsGroup)
		case allow, disallow, crawlDelay:
			keep = hasAgent
		default:
		}
		if !keep {
			out.WriteString("# ")
		}
		out.WriteString(l.text)
	}
	return out.Bytes()
}

func (b Bystander) writeGroup(out *bytes.Buffer) {
	out.WriteString("User-agent: " + b.Token + "\n")
	start := out.Len()
	if b.Policy != nil {
		for _, g := range b.Policy.groups {
			for _, rule := range g.written {
				out.WriteString(rule + "\n")
			}
		}
	}
	if out.Len() == start {
		out.WriteString("Disallow:\n") // Without a rule, the group would run into the next.
	}
	out.WriteString("\n")
}
