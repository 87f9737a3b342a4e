package escape_test

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"

	"github.com/shardlease/shardlease/internal/escape"
	"github.com/shardlease/shardlease/internal/testkit/check"
)

func TestAppendJSONReadsBackAndLeavesNoControlCharacter(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		runes := make([]rune, random.IntN(20))
		for i := range runes {
			runes[i] = []rune{random.Int32N(0x100), random.Int32N(0x100), '"', '\\', random.Int32N(unicode.MaxRune)}[random.IntN(5)]
		}
		text := string(runes)
		quoted := escape.AppendJSON([]byte("["), text)
		var back []string
		check.OK(t, json.Unmarshal(append(quoted, ']'), &back))
		check.Equal(t, "read back", back, []string{text})
		check.Equal(t, "from bytes", escape.AppendJSON([]byte("["), []byte(text)), quoted)
		if strings.ContainsFunc(string(quoted), unicode.IsControl) {
			t.Fatalf("%q has a control character", quoted)
		}
	}
}
