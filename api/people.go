package api

import (
	"context"

	"github.com/tablelock/tablelock/internal/auth"
	"github.com/tablelock/tablelock/internal/rest"
)

func (h *handlers) GetMe(ctx context.Context, _ rest.GetMeRequestObject) (rest.GetMeResponseObject, error) {
	p := caller(ctx)
	return rest.GetMe200JSONResponse{Email: p.Email, Roles: p.Roles, Permissions: p.Permissions}, nil
}

func (h *handlers) ListUsers(ctx context.Context, r rest.ListUsersRequestObject) (rest.ListUsersResponseObject, error) {
	users, next, err := h.service.Directory.Users(ctx, caller(ctx), value(r.Params.Role), paging(r.Params.Cursor, r.Params.Limit))
	return rest.ListUsers200JSONResponse{Users: each(users, userOf), NextCursor: next}, err
}

func (h *handlers) AddUser(ctx context.Context, r rest.AddUserRequestObject) (rest.AddUserResponseObject, error) {
	user, err := h.service.Directory.AddUser(ctx, caller(ctx), r.Body.Email, r.Body.Roles)
	return rest.AddUser200JSONResponse{UserAnswerJSONResponse: rest.UserAnswerJSONResponse(userOf(user))}, err
}

func (h *handlers) SetRoles(ctx context.Context, r rest.SetRolesRequestObject) (rest.SetRolesResponseObject, error) {
	user, err := h.service.Directory.SetRoles(ctx, caller(ctx), r.Email, r.Body.Roles)
	return rest.SetRoles200JSONResponse{UserAnswerJSONResponse: rest.UserAnswerJSONResponse(userOf(user))}, err
}

func (h *handlers) RemoveUser(ctx context.Context, r rest.RemoveUserRequestObject) (rest.RemoveUserResponseObject, error) {
	return rest.RemoveUser204Response{}, h.service.Directory.RemoveUser(ctx, caller(ctx), r.Email)
}

func (h *handlers) ListRoles(ctx context.Context, r rest.ListRolesRequestObject) (rest.ListRolesResponseObject, error) {
	roles, next, err := h.service.Directory.Roles(ctx, caller(ctx), paging(r.Params.Cursor, r.Params.Limit))
	return rest.ListRoles200JSONResponse{Roles: each(roles, roleOf), NextCursor: next}, err
}

func (h *handlers) AddRole(ctx context.Context, r rest.AddRoleRequestObject) (rest.AddRoleResponseObject, error) {
	role, err := h.service.Directory.AddRole(ctx, caller(ctx), r.Body.Name, r.Body.Permissions)
	return rest.AddRole200JSONResponse{RoleAnswerJSONResponse: rest.RoleAnswerJSONResponse(roleOf(role))}, err
}

func (h *handlers) SetPermissions(ctx context.Context, r rest.SetPermissionsRequestObject) (rest.SetPermissionsResponseObject, error) {
	role, err := h.service.Directory.SetPermissions(ctx, caller(ctx), r.Name, r.Body.Permissions)
	return rest.SetPermissions200JSONResponse{RoleAnswerJSONResponse: rest.RoleAnswerJSONResponse(roleOf(role))}, err
}

func (h *handlers) RemoveRole(ctx context.Context, r rest.RemoveRoleRequestObject) (rest.RemoveRoleResponseObject, error) {
	return rest.RemoveRole204Response{}, h.service.Directory.RemoveRole(ctx, caller(ctx), r.Name)
}

func (h *handlers) ListTokens(ctx context.Context, r rest.ListTokensRequestObject) (rest.ListTokensResponseObject, error) {
	filter := auth.TokenFilter{Email: value(r.Params.Email), Text: value(r.Params.Search)}
	tokens, next, err := h.service.Directory.Tokens(ctx, caller(ctx), filter, paging(r.Params.Cursor, r.Params.Limit))
	return rest.ListTokens200JSONResponse{Tokens: each(tokens, tokenOf), NextCursor: next}, err
}

func (h *handlers) CreateToken(ctx context.Context, r rest.CreateTokenRequestObject) (rest.CreateTokenResponseObject, error) {
	want := auth.NewToken{Email: r.Body.Email, Name: r.Body.Name}
	if !r.Body.ExpiresAt.IsZero() {
		want.ExpiresAt = &r.Body.ExpiresAt
	}
	token, secret, err := h.service.Directory.CreateToken(ctx, caller(ctx), want)
	answer := rest.TokenAnswerJSONResponse(tokenOf(token))
	answer.Token = secret
	return rest.CreateToken200JSONResponse{TokenAnswerJSONResponse: answer}, err
}

func (h *handlers) RevokeToken(ctx context.Context, r rest.RevokeTokenRequestObject) (rest.RevokeTokenResponseObject, error) {
	revoked, err := h.service.Directory.RevokeToken(ctx, caller(ctx), r.ID)
	answer := rest.TokenAnswerJSONResponse(tokenOf(revoked.Token))
	answer.Warnings = revoked.Warnings
	return rest.RevokeToken200JSONResponse{TokenAnswerJSONResponse: answer}, err
}

func paging(cursor *string, limit *int) auth.Paging {
	return auth.Paging{After: value(cursor), Limit: value(limit)}
}

func userOf(u auth.User) rest.User {
	return rest.User{Email: u.Email, Roles: u.Roles, Permissions: u.Permissions, CreatedAt: u.CreatedAt}
}

func roleOf(r auth.Role) rest.Role {
	return rest.Role{Name: r.Name, Permissions: r.Permissions, Preset: r.Preset}
}

func tokenOf(t auth.Token) rest.Token {
	return rest.Token{
		ID: t.ID, Email: t.Email, Name: t.Name, CreatedAt: t.CreatedAt,
		ExpiresAt: value(t.ExpiresAt), LastUsedAt: value(t.LastUsedAt), RevokedAt: value(t.RevokedAt),
	}
}
