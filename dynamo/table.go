package dynamo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/shardlease/shardlease/internal/layout"
	"github.com/shardlease/shardlease/internal/pace"
	"github.com/shardlease/shardlease/refresher"
)

const (
	creationTimeout = 5 * time.Minute

	nativeSchema = layout.AttrSpace + " (HASH, S), " + layout.AttrKey + " (RANGE, S)"
	kclSchema    = layout.AttrKey + " (HASH, S)"
)

var tableName = regexp.MustCompile(`^(arn:[^/]+:table/)?[a-zA-Z0-9_.-]{3,255}$`)

// A Table is one that a store uses.
type Table struct {
	// Name is never an ARN.
	Name string
	// KCL says that it has KCL's layout.
	KCL bool
	// Created says that it was missing.
	Created bool
	// Since is when it was made.
	Since time.Time
}

// CreateTables does what a worker's start-up does about missing tables, and
// needs no permission on rows. It returns the lease table, and for a KCL table
// the roster table too, once they are ready and have been found fit.
func (s *Store) CreateTables(ctx context.Context) ([]Table, error) {
	leases, err := s.prepareTable(ctx, s.cfg.Table)
	if err != nil {
		return nil, err
	}
	if !leases.KCL {
		return []Table{leases}, nil
	}
	roster, err := s.prepareTable(ctx, s.rosterTable())
	if err == nil && roster.KCL {
		err = s.errKCLRoster()
	}
	if err != nil {
		return nil, err
	}
	return []Table{leases, roster}, nil
}

func (s *Store) rosterTable() string {
	return cmp.Or(s.cfg.RosterTable, s.cfg.Table+layout.RosterSuffix)
}

func (s *Store) errKCLRoster() error {
	return fmt.Errorf("%w: the roster table %q has KCL's key schema and needs the native one", refresher.ErrTable, s.rosterTable())
}

// prepareTable creates a table if it is missing, and refuses one that is unfit.
func (s *Store) prepareTable(ctx context.Context, table string) (Table, error) {
	if s.client == nil {
		return Table{}, fmt.Errorf("%w DynamoDB client: it is nil", refresher.ErrInvalid)
	}
	if !tableName.MatchString(table) {
		return Table{}, fmt.Errorf("%w table name %.300q: use 3 to 255 letters, digits, '_', '-' and '.', or an ARN", refresher.ErrInvalid, table)
	}
	description, created, err := s.awaitTable(ctx, table)
	if err != nil {
		return Table{}, err
	}
	kcl, err := s.checkTable(description, s.region(table))
	return Table{Name: aws.ToString(description.TableName), KCL: kcl, Created: created, Since: aws.ToTime(description.CreationDateTime)}, err
}

// awaitTable describes the table once it exists and is no longer being created.
func (s *Store) awaitTable(ctx context.Context, table string) (description *types.TableDescription, created bool, err error) {
	backoff := pace.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for start := time.Now(); time.Since(start) < creationTimeout; {
		out, err := read(ctx, s, "DescribeTable", table, s.client.DescribeTable, &dynamodb.DescribeTableInput{TableName: &table})
		switch {
		case err == nil && out.Table != nil && out.Table.TableStatus != types.TableStatusCreating:
			return out.Table, created, nil
		case err == nil:
		case !errors.Is(err, refresher.ErrTable) || s.cfg.NoCreate || s.cfg.ReadOnly || strings.HasPrefix(table, "arn:"):
			return nil, false, err
		case !created: // afterwards "not found" only means that DescribeTable is behind
			if err := s.createTable(ctx, table); err != nil {
				return nil, false, err
			}
			created = true
		}
		if !backoff.Wait(ctx) {
			return nil, false, fmt.Errorf("%w: waiting for table %q: %w", refresher.ErrUnavailable, table, ctx.Err())
		}
	}
	return nil, false, fmt.Errorf("%w: table %q was not ready after %v", refresher.ErrTable, table, creationTimeout)
}

func (s *Store) createTable(ctx context.Context, table string) error {
	_, err := call(ctx, s, "CreateTable", table, s.client.CreateTable, &dynamodb.CreateTableInput{
		TableName:   &table,
		BillingMode: types.BillingModePayPerRequest,
		KeySchema: []types.KeySchemaElement{
			{AttributeName: aws.String(layout.AttrSpace), KeyType: types.KeyTypeHash},
			{AttributeName: aws.String(layout.AttrKey), KeyType: types.KeyTypeRange},
		},
		AttributeDefinitions: []types.AttributeDefinition{
			{AttributeName: aws.String(layout.AttrSpace), AttributeType: types.ScalarAttributeTypeS},
			{AttributeName: aws.String(layout.AttrKey), AttributeType: types.ScalarAttributeTypeS},
		},
	})
	if code(err) == "ResourceInUseException" { // another worker was first
		return nil
	}
	return err
}

// checkTable refuses a table that cannot keep leases safely, and reports
// whether it has KCL's layout.
func (s *Store) checkTable(t *types.TableDescription, region string) (kcl bool, err error) {
	name, schema := aws.ToString(t.TableName), keySchema(t)
	unusable := []types.TableStatus{
		types.TableStatusDeleting, types.TableStatusArchiving, types.TableStatusArchived,
		types.TableStatusInaccessibleEncryptionCredentials,
	}
	lastWriterWins := replicatedBeyond(t, region) && t.MultiRegionConsistency != types.MultiRegionConsistencyStrong
	switch {
	case slices.Contains(unusable, t.TableStatus):
		return false, fmt.Errorf("%w: table %q is in state %s", refresher.ErrTable, name, t.TableStatus)
	case schema != nativeSchema && schema != kclSchema:
		return false, fmt.Errorf("%w: table %q has the key schema %q; leases need %q, or KCL's %q",
			refresher.ErrTable, name, schema, nativeSchema, kclSchema)
	case lastWriterWins && !s.cfg.SingleWriterRegion && !s.cfg.ReadOnly:
		return false, fmt.Errorf("%w: table %q is a global table with last-writer-wins replication, where two regions can win one lease; "+
			"if workers run in one region only, say so with SingleWriterRegion (--single-writer-region)", refresher.ErrTable, name)
	}
	return schema == kclSchema, nil
}

// replicatedBeyond reports whether a table may have a replica outside its own region.
func replicatedBeyond(t *types.TableDescription, region string) bool {
	// The first version of global tables does not list the replicas in a table's description.
	if len(t.Replicas) == 0 {
		return aws.ToString(t.GlobalTableVersion) == "2017.11.29"
	}
	region = cmp.Or(regionOf(aws.ToString(t.TableArn)), region)
	return slices.ContainsFunc(t.Replicas, func(replica types.ReplicaDescription) bool {
		return aws.ToString(replica.RegionName) != region
	})
}

func keySchema(t *types.TableDescription) string {
	typeOf := map[string]types.ScalarAttributeType{}
	for _, attribute := range t.AttributeDefinitions {
		typeOf[aws.ToString(attribute.AttributeName)] = attribute.AttributeType
	}
	var parts []string
	for _, key := range t.KeySchema {
		name := aws.ToString(key.AttributeName)
		parts = append(parts, fmt.Sprintf("%s (%s, %s)", name, key.KeyType, cmp.Or(typeOf[name], types.ScalarAttributeTypeS))) // some emulators leave it out
	}
	return strings.Join(parts, ", ")
}
