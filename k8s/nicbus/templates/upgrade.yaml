{{- /* Values of 0.1.0 that need a step. Helm renders in reverse order of name, so these come first. */}}
{{- if not (and (hasKey .Values "forceCleanup") (hasKey .Values "controller")) }}
{{- fail "--reuse-values keeps the old chart's defaults, and with them none of the new guards. Upgrade with --reset-then-reuse-values in its place: see docs/guides/upgrade.md" }}
{{- end }}
{{- range $key := list "listRequestsOf" "onUnknownClaim" }}
{{- if and (hasKey $.Values.admissionPolicy $key) (not (kindIs "invalid" (index $.Values.admissionPolicy $key))) }}
{{- fail (printf "admissionPolicy.%s is gone: startGuard now holds back every pod that needs it. Take it out of your values, or upgrade with --set admissionPolicy.listRequestsOf=null,admissionPolicy.onUnknownClaim=null. Then delete the two *-cache policies: see CHANGELOG.md" $key) }}
{{- end }}
{{- end }}
{{- if eq .Values.image.tag "0.1.0" }}
{{- fail (printf "image.tag is 0.1.0, which this chart can't run. Push the image of %s, and upgrade with --set image.tag= to follow the chart's version" .Chart.AppVersion) }}
{{- end }}
