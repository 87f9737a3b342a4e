//go:build unix

package integration

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
)

// removing makes minidyn 0.8.2 obey the REMOVE of an UpdateItem, which it
// accepts and ignores. It serves one request at a time, so that stays atomic.
type removing struct {
	mu      sync.Mutex
	minidyn http.Handler
}

type rawItem = map[string]json.RawMessage

func (s *removing) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_, operation, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
	reply := s.call(operation, body)

	var update struct {
		TableName, UpdateExpression string
		Key, Item                   rawItem
	}
	_ = json.Unmarshal(body, &update) // minidyn has judged it
	if _, names, removes := strings.Cut(update.UpdateExpression, " REMOVE "); removes && reply.Code == http.StatusOK {
		get, _ := json.Marshal(struct {
			TableName string
			Key       rawItem
		}{update.TableName, update.Key})
		_ = json.Unmarshal(s.call("GetItem", get).Body.Bytes(), &update)
		for name := range strings.SplitSeq(names, ", ") {
			delete(update.Item, strings.TrimPrefix(name, "#"))
		}
		put, _ := json.Marshal(struct {
			TableName string
			Item      rawItem
		}{update.TableName, update.Item})
		s.call("PutItem", put)
	}
	maps.Copy(w.Header(), reply.Header())
	w.WriteHeader(reply.Code)
	_, _ = w.Write(reply.Body.Bytes()) // the client may have gone
}

func (s *removing) call(operation string, body []byte) *httptest.ResponseRecorder {
	request, reply := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("X-Amz-Target", "DynamoDB_20120810."+operation)
	s.minidyn.ServeHTTP(reply, request)
	return reply
}
