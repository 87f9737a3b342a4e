package fakedynamo

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync"

	minidyn "github.com/truora/minidyn/server"
)

// InMemory returns a server whose emulator is minidyn, which runs in the process and has transactions.
func InMemory() *Server { return New(&removing{minidyn: minidyn.NewServer()}) }

// removing makes minidyn 0.8.2 obey the REMOVE of an update, which it accepts
// and ignores. It serves one request at a time, so that an update stays atomic.
type removing struct {
	mu      sync.Mutex
	minidyn http.Handler
}

func (m *removing) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body object
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	answer := send(m.minidyn, r, strings.TrimPrefix(r.Header.Get("X-Amz-Target"), targetPrefix), body)
	if answer.ok() {
		if item := m.remove(r, body); item != nil && member[string](body, "ReturnValues") == "ALL_NEW" {
			answer.body["Attributes"] = encode(item)
		}
		for _, action := range member[[]struct{ Update object }](body, "TransactItems") {
			m.remove(r, action.Update)
		}
	}
	w.WriteHeader(answer.status)
	_, _ = w.Write(encode(answer.body)) // the client may have gone
}

// remove carries out the REMOVE that ends an update, if there is one, and then returns the item.
func (m *removing) remove(r *http.Request, update object) object {
	_, removed, removes := strings.Cut(member[string](update, "UpdateExpression"), "REMOVE ")
	if !removes {
		return nil
	}
	names := member[map[string]string](update, "ExpressionAttributeNames")
	found := send(m.minidyn, r, "GetItem", object{"TableName": update["TableName"], "Key": update["Key"]})
	item := member[object](found.body, "Item")
	for placeholder := range strings.SplitSeq(removed, ", ") {
		delete(item, names[placeholder])
	}
	send(m.minidyn, r, "PutItem", object{"TableName": update["TableName"], "Item": encode(item)})
	return item
}
