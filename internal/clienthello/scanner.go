package clienthello

import (
	"encoding/binary"
	"slices"
)

// From RFC 8446, sections 4 and 5.1.
const (
	recordHeaderLen  = 5
	recordHandshake  = 22
	maxRecord        = 16 << 10
	messageHeaderLen = 4
	typeClientHello  = 1
)

// maxHello is also the most that crypto/tls accepts.
const maxHello = 64 << 10

// scanner puts a connection's first handshake message together, however records and reads cut it.
// It gives up on anything but a ClientHello, and leaves it to crypto/tls to object.
type scanner struct {
	header    [recordHeaderLen]byte
	headerLen int
	left      int    // what has yet to come of the current record
	message   []byte // nil once done

	done, flagged bool
}

func (s *scanner) scan(data []byte) {
	for len(data) > 0 && !s.done {
		if s.left == 0 {
			data = s.scanHeader(data)
		} else {
			data = s.scanFragment(data)
		}
	}
}

func (s *scanner) scanHeader(data []byte) (rest []byte) {
	n := copy(s.header[s.headerLen:], data)
	if s.headerLen += n; s.headerLen == recordHeaderLen {
		s.headerLen, s.left = 0, int(binary.BigEndian.Uint16(s.header[3:]))
		if s.header[0] != recordHandshake || s.left == 0 || s.left > maxRecord {
			s.finish(false)
		}
	}
	return data[n:]
}

func (s *scanner) scanFragment(data []byte) (rest []byte) {
	n := min(s.left, len(data))
	s.message = append(slices.Grow(s.message, s.left), data[:n]...)
	s.left -= n
	if len(s.message) >= messageHeaderLen {
		size := int(binary.BigEndian.Uint32(s.message) & 0xffffff)
		switch body := s.message[messageHeaderLen:]; {
		case s.message[0] != typeClientHello || size > maxHello:
			s.finish(false)
		case len(body) >= size:
			s.finish(requestsMTLS(body[:size]))
		}
	}
	return data[n:]
}

func (s *scanner) finish(flagged bool) { *s = scanner{done: true, flagged: flagged} }
