package admin

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/shardlease/shardlease/internal/bom"
	"github.com/shardlease/shardlease/refresher"
)

// The largest groups have about 100,000 leases, which take 50 MB.
const (
	maxFile   = 256 << 20
	maxLeases = 1_000_000
)

// A File is an export that has been read and checked.
type File struct{ document document }

// ReadFile reads an export and checks all that can be checked without a table.
func ReadFile(r io.Reader) (*File, error) {
	text, err := bom.ReadAll(r, maxFile+1)
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxFile:
		return nil, invalidFile("it is larger than %d MiB", maxFile>>20)
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0:
		return nil, invalidFile("it is not UTF-8; save it as that")
	}
	if err := checkOutline(text); err != nil {
		return nil, err
	}
	p := parser{text: text, decoder: json.NewDecoder(bytes.NewReader(text))}
	// A misspelt member would be a checkpoint lost in silence.
	p.decoder.DisallowUnknownFields()
	d, err := p.document()
	if err == nil {
		err = d.check()
	}
	if err != nil {
		return nil, err
	}
	return &File{d}, nil
}

// checkOutline checks the syntax, the format and the number of entries, and takes no memory for them.
func checkOutline(text []byte) error {
	var outline struct {
		Format          int
		Streams, Leases []struct{}
	}
	err := json.Unmarshal(text, &outline)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return invalidFile("it is not JSON at line %d: %w", lineAt(text, syntax.Offset), err)
	}
	// A later format may have other types, so its version is the better message.
	if outline.Format != format && (err == nil || outline.Format != 0) {
		return invalidFile(`its "format" is %d, and this release reads exports of format %d`, outline.Format, format)
	}
	if err != nil {
		return invalidFile("%w", explainJSON(text, 0, err))
	}
	if len(outline.Streams)+len(outline.Leases) > maxLeases {
		return invalidFile("it has more than %d leases and streams", maxLeases)
	}
	return nil
}

// A parser decodes one entry at a time, so that an error can name its entry. The text has passed checkOutline.
type parser struct {
	text    []byte
	decoder *json.Decoder
}

func (p parser) document() (document, error) {
	d := document{Format: format}
	_, err := p.decoder.Token() // the opening brace
	for err == nil && p.decoder.More() {
		var name json.Token
		if name, err = p.decoder.Token(); err != nil {
			break
		}
		switch strings.ToLower(fmt.Sprint(name)) {
		case "format":
			err = p.decoder.Decode(&d.Format)
		case "streams":
			d.Streams, err = p.appendEntries(d.Streams, "stream")
		case "leases":
			d.Leases, err = p.appendEntries(d.Leases, "lease")
		default:
			err = fmt.Errorf("unknown field %.80q", name)
		}
	}
	if err != nil {
		return d, invalidFile("%w", err)
	}
	return d, nil
}

func (p parser) appendEntries(entries []*entry, kind string) ([]*entry, error) {
	if opening, err := p.decoder.Token(); err != nil || opening == nil {
		return entries, err
	}
	for p.decoder.More() {
		from := p.decoder.InputOffset()
		e := new(entry)
		if err := p.decoder.Decode(e); err != nil {
			return nil, p.explain(kind, from, err)
		}
		entries = append(entries, e)
	}
	_, err := p.decoder.Token() // the closing bracket
	return entries, err
}

// explain names the entry that has just failed to decode, whose key may come after the fault.
func (p parser) explain(kind string, from int64, err error) error {
	raw := bytes.TrimPrefix(p.text[from:p.decoder.InputOffset()], []byte(","))
	var named struct{ Key string }
	_ = json.Unmarshal(raw, &named) // an entry without a key is named ""
	start := p.decoder.InputOffset() - int64(len(raw))
	return fmt.Errorf("%s %.80q: %w", kind, named.Key, explainJSON(p.text, start, err))
}

// explainJSON is given where in the text the value that failed begins.
func explainJSON(text []byte, start int64, err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		line := lineAt(text, start+wrong.Offset)
		return fmt.Errorf("line %d has a %s for %q, which is of type %s", line, wrong.Value, wrong.Field, wrong.Type.Kind())
	}
	if wrong, ok := errors.AsType[*time.ParseError](err); ok {
		return fmt.Errorf("%.80q is not a time such as 2027-01-02T03:04:05Z", wrong.Value)
	}
	return err
}

func lineAt(text []byte, offset int64) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }

func invalidFile(why string, args ...any) error {
	return fmt.Errorf("%w file: %w", refresher.ErrInvalid, fmt.Errorf(why, args...))
}
