package dynamo

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"golang.org/x/sync/errgroup"

	"github.com/shardlease/shardlease/refresher"
)

// List implements [refresher.Store]. If any page fails, the listing fails.
func (s *Store) List(ctx context.Context, space refresher.Space, freshness refresher.Freshness) (refresher.Listing, error) {
	at, err := s.locate(space)
	if err != nil {
		return refresher.Listing{}, err
	}
	parts := make([][]item, max(at.partitions, 1))
	group, ctx := errgroup.WithContext(ctx)
	for n := range parts {
		group.Go(func() error {
			// A page can be empty and still not be the last.
			for request := (pageRequest{partition: n, consistent: freshness == refresher.Consistent}); ; {
				items, last, err := s.page(ctx, at, request)
				parts[n] = append(parts[n], items...)
				if err != nil || len(last) == 0 {
					return err
				}
				request.after = last
			}
		})
	}
	if err := group.Wait(); err != nil {
		return refresher.Listing{}, err
	}
	return decodeAll(slices.DeleteFunc(slices.Concat(parts...), at.foreign)), nil
}

type pageRequest struct {
	partition  int
	consistent bool
	after      item
	limit      *int32
}

func (s *Store) page(ctx context.Context, at location, r pageRequest) (items []item, last item, err error) {
	if at.partitions == 0 {
		out, err := call(ctx, s, "Scan", at.table, s.client.Scan, &dynamodb.ScanInput{
			TableName: &at.table, ConsistentRead: &r.consistent, ExclusiveStartKey: r.after, Limit: r.limit,
		})
		if err != nil {
			return nil, nil, err
		}
		return out.Items, out.LastEvaluatedKey, nil
	}
	var e expression
	condition := e.equal(attrSpace, at.partition(r.partition))
	out, err := call(ctx, s, "Query", at.table, s.client.Query, &dynamodb.QueryInput{
		TableName: &at.table, ConsistentRead: &r.consistent, ExclusiveStartKey: r.after, Limit: r.limit,
		KeyConditionExpression:   aws.String(condition),
		ExpressionAttributeNames: e.names, ExpressionAttributeValues: e.values,
	})
	if err != nil {
		return nil, nil, err
	}
	return out.Items, out.LastEvaluatedKey, nil
}

func decodeAll(items []item) refresher.Listing {
	listing := refresher.Listing{Leases: make([]refresher.Lease, 0, len(items))}
	for _, it := range items {
		lease, err := decode(it)
		if err == nil {
			listing.Leases = append(listing.Leases, lease)
			continue
		}
		if listing.Unreadable == nil {
			listing.Unreadable = map[string]error{}
		}
		listing.Unreadable[keyOf(it)] = err
	}
	return listing
}

func keyOf(it item) string {
	if key, ok := it[attrKey].(*types.AttributeValueMemberS); ok {
		return key.Value
	}
	return ""
}
