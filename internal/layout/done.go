package layout

import (
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// The attributes that hold what is done beyond the checkpoint.
const (
	AttrDone   = "done"
	AttrDoneIn = "doneIn"
)

// doneRow names the version of the row that its list belongs to. Writers that do
// not know the list preserve it, even as they rewind the checkpoint, and it would
// then skip records that are meant to be handled again.
type doneRow struct {
	Done   string `dynamodbav:"done,omitempty"`
	DoneIn string `dynamodbav:"doneIn,omitempty"`
}

// version changes with anyone's write: an earlier release changes the write id,
// KCL the counter, and an edit by hand the checkpoint.
func (r *row) version() string {
	return fmt.Sprintf("%s/%d/%s/%d", r.WriteID, *r.Counter, r.Position, aws.ToInt64(r.SubSequence))
}

func (r *row) setDone(done string) {
	if done != "" {
		r.Done, r.DoneIn = done, r.version()
	}
}

func (r *row) done() string {
	if r.Done == "" || r.DoneIn != r.version() {
		return ""
	}
	return r.Done
}
