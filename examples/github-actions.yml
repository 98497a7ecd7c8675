# Plans in a pull request, and on its merge applies that very plan. Copy it to .github/workflows/balancers.yml.
#
# Set these variables of the repository:
#   LBADDR_GIT, LBADDR_REV          where lbaddr's source is, and the commit to build
#   WORKLOAD_IDENTITY_PROVIDER      projects/NUMBER/locations/global/workloadIdentityPools/POOL/providers/PROVIDER
#   PLAN_ACCOUNT, APPLY_ACCOUNT     a service account that only reads, and one that writes
# Require branches to be up to date before a merge, so that each plan is made from all of the files.
name: balancers

on:
  pull_request:
    branches: [main]
    types: [opened, synchronize, reopened, closed]
    paths: ["balancers/**"]

env:
  GH_TOKEN: ${{ github.token }}
  GH_REPO: ${{ github.repository }}
  HEAD_SHA: ${{ github.event.pull_request.head.sha }}
  PULL_REQUEST: ${{ github.event.pull_request.number }}
  LBADDR_GIT: ${{ vars.LBADDR_GIT }}
  LBADDR_REV: ${{ vars.LBADDR_REV }}

jobs:
  plan:
    if: github.event.action != 'closed'
    runs-on: ubuntu-latest
    permissions: {contents: read, id-token: write, pull-requests: write}
    steps:
      - uses: actions/checkout@v5
      - run: cargo install --locked --git "$LBADDR_GIT" --rev "$LBADDR_REV" lbaddr-cli
      - run: lbaddr ilb validate -f balancers
      - uses: google-github-actions/auth@v3
        id: auth
        with:
          workload_identity_provider: ${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.PLAN_ACCOUNT }}
          token_format: access_token
      - run: lbaddr ilb plan -f balancers --prune --out balancers.plan -o markdown > plan.md
        env:
          CLOUDSDK_AUTH_ACCESS_TOKEN: ${{ steps.auth.outputs.access_token }}
      - if: ${{ !cancelled() }}
        run: test ! -s plan.md || gh pr comment "$PULL_REQUEST" --body-file plan.md
      - uses: actions/upload-artifact@v4
        with:
          name: plan
          path: balancers.plan

  apply:
    if: github.event.action == 'closed' && github.event.pull_request.merged
    runs-on: ubuntu-latest
    permissions: {actions: read, id-token: write}
    # Let only this environment use the account that writes.
    environment: production
    steps:
      - run: cargo install --locked --git "$LBADDR_GIT" --rev "$LBADDR_REV" lbaddr-cli
      - name: Fetch the plan that was reviewed
        run: |
          run=$(gh run list --workflow balancers.yml --commit "$HEAD_SHA" --status success --limit 1 --json databaseId --jq '.[0].databaseId')
          gh run download "$run" --name plan
      - uses: google-github-actions/auth@v3
        id: auth
        with:
          workload_identity_provider: ${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.APPLY_ACCOUNT }}
          token_format: access_token
          create_credentials_file: false
      - run: lbaddr ilb apply --plan balancers.plan
        env:
          CLOUDSDK_AUTH_ACCESS_TOKEN: ${{ steps.auth.outputs.access_token }}
