package replay

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// A snapshot is the content of a nonce file. In format 1, every number is four bytes, big-endian:
//
//	"web_bot_auth nonces 1\n"
//	skew, forgotten, the number of shares
//	for each share: its class, the length of its name, the name
//	for each nonce: its 16 bytes, its expiry, the index of its share
//	the SHA-256 of all that
type snapshot struct {
	skew      uint32 // in seconds
	forgotten uint32 // the latest expiry of any nonce that was dropped
	shares    []Share
	nonces    []savedNonce
}

type savedNonce struct {
	nonce   Nonce
	expires uint32 // Unix time
	share   uint32 // an index into the snapshot's shares
}

const (
	formatName    = "web_bot_auth nonces "
	formatVersion = 1

	savedNonceBytes = len(Nonce{}) + 4 + 4
)

var errDamaged = errors.New("the nonce file is damaged")

func (s *snapshot) encode(w io.Writer) error {
	sum := sha256.New()
	out := bufio.NewWriterSize(io.MultiWriter(w, sum), 64<<10) // Flush reports the first error
	numbers := func(values ...uint32) {
		for _, n := range values {
			_, _ = out.Write(binary.BigEndian.AppendUint32(out.AvailableBuffer(), n))
		}
	}
	fmt.Fprintf(out, "%s%d\n", formatName, formatVersion)
	numbers(s.skew, s.forgotten, uint32(len(s.shares)))
	for _, share := range s.shares {
		numbers(uint32(share.Class), uint32(len(share.Name)))
		_, _ = out.WriteString(share.Name)
	}
	for i := range s.nonces {
		n := &s.nonces[i]
		_, _ = out.Write(n.nonce[:])
		numbers(n.expires, n.share)
	}
	if err := out.Flush(); err != nil {
		return err
	}
	_, err := w.Write(sum.Sum(nil))
	return err
}

func decode(data []byte) (*snapshot, error) {
	line, rest, _ := bytes.Cut(data, []byte("\n"))
	digits, named := bytes.CutPrefix(line, []byte(formatName))
	version, err := strconv.ParseUint(string(digits), 10, 16)
	switch {
	case len(data) == 0:
		return nil, fmt.Errorf("%w: it is empty", errDamaged)
	case !named || err != nil:
		return nil, fmt.Errorf("%w: it does not start with %q and a version", errDamaged, formatName)
	case version != formatVersion:
		return nil, fmt.Errorf("the nonce file has format %d, and this version reads only format %d; upgrade, or delete the file", version, formatVersion)
	case len(rest) < sha256.Size:
		return nil, fmt.Errorf("%w: it is cut short", errDamaged)
	}
	end := len(data) - sha256.Size
	if sha256.Sum256(data[:end]) != [sha256.Size]byte(data[end:]) {
		return nil, fmt.Errorf("%w: its checksum is wrong, so it was cut short or altered", errDamaged)
	}
	return decodeBody(rest[:len(rest)-sha256.Size])
}

func decodeBody(body []byte) (*snapshot, error) {
	number := func() uint32 {
		n := binary.BigEndian.Uint32(body)
		body = body[4:]
		return n
	}
	if len(body) < 3*4 {
		return nil, fmt.Errorf("%w: its header is incomplete", errDamaged)
	}
	s := &snapshot{skew: number(), forgotten: number()}
	for i := range number() {
		if len(body) < 2*4 {
			return nil, fmt.Errorf("%w: share %d is missing", errDamaged, i)
		}
		class, length := number(), number()
		if class > uint32(Discovered) || uint64(length) > uint64(len(body)) {
			return nil, fmt.Errorf("%w: share %d has an unknown class or an incomplete name", errDamaged, i)
		}
		s.shares = append(s.shares, Share{Class(class), string(body[:length])})
		body = body[length:]
	}
	if len(body)%savedNonceBytes != 0 {
		return nil, fmt.Errorf("%w: its last nonce is incomplete", errDamaged)
	}
	s.nonces = make([]savedNonce, len(body)/savedNonceBytes)
	for i := range s.nonces {
		n := &s.nonces[i]
		n.nonce, body = Nonce(body), body[len(n.nonce):]
		n.expires, n.share = number(), number()
		if n.share >= uint32(len(s.shares)) {
			return nil, fmt.Errorf("%w: nonce %d belongs to no share", errDamaged, i)
		}
	}
	return s, nil
}
