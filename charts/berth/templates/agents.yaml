{{- range $name, $pool := include "berth.pools" $ | fromYaml }}
{{- include "berth.checkPool" (list $name $pool) }}
{{- $port := int $pool.port }}
{{- $user := int $pool.runAsUser }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "berth.metadata" (list $ "agent" (print "berth-agent-" $name)) | nindent 2 }}
spec:
  updateStrategy:
    # No surge: a new agent would wait for ever for the ports and the GPU of the old one.
    rollingUpdate: { maxSurge: 0, maxUnavailable: {{ toJson $pool.maxUnavailable }} }
  selector:
    matchLabels:
      {{- include "berth.selector" "agent" | nindent 6 }}
      gpuberth.dev/pool: {{ quote $name }}
  template:
    metadata:
      labels:
        {{- include "berth.labels" (list $ "agent") | nindent 8 }}
        gpuberth.dev/pool: {{ quote $name }}
      annotations: {{ toJson $pool.podAnnotations }}
    spec:
      serviceAccountName: berth-agent
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add $pool.shutdownGraceSeconds 15 }}
      hostPID: {{ $pool.hostPID }}
      {{- if $pool.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- include "berth.podSpec" (list $ $pool $user) | nindent 6 }}
      initContainers:
        # The kubelet makes a host path for root.
        - name: own-state
          image: {{ include "berth.image" $ }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [chown, --recursive, --no-dereference, "{{ $user }}:{{ $user }}", /var/lib/berth]
          volumeMounts:
            - { name: state, mountPath: /var/lib/berth }
          resources: { requests: { cpu: 10m, memory: 16Mi } }
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL], add: [CHOWN, DAC_OVERRIDE] }
        {{- if $pool.engineImage }}
        - name: copy-berth
          image: {{ include "berth.image" $ }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [cp, --recursive, /opt/berth/., /berth]
          volumeMounts:
            - { name: berth, mountPath: /berth }
          resources: { requests: { cpu: 100m, memory: 16Mi } }
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "berth.confined" $ | nindent 10 }}
        {{- end }}
      containers:
        - name: agent
          image: {{ if $pool.engineImage }}{{ quote $pool.engineImage }}{{ else }}{{ include "berth.image" $ }}{{ end }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [/opt/berth/bin/node, /opt/berth/dist/berth.js, agent]
          args:
            - {{ print "--host=" $.Values.listenAddress | quote }}
            - --advertise=$(NODE_ADDRESS)
            - --port={{ $port }}
            - --inference-port={{ add $port 1 }}
            - --metrics-port={{ add $port 2 }}
            - --operator=berth-operator.{{ $.Release.Namespace }}.svc:8421
            - --authority=berth-operator.{{ $.Release.Namespace }}.svc:8426
            - --state-dir=/var/lib/berth
            - --log-level={{ $.Values.logLevel }}
            - --shutdown-grace={{ $pool.shutdownGraceSeconds }}s
            - --gpu={{ $pool.gpu }}
            - {{ print "--llama-server=" (ternary $pool.llamaServer "llama-server" (not (empty $pool.engineImage))) | quote }}
            {{- with $pool.cpuMemory }}
            - --fallback-memory={{ . }}
            {{- end }}
            {{- with $pool.prime }}
            - --prime={{ . }}
            {{- end }}
            {{- with $pool.downloadCache }}
            - --download-cache={{ . }}
            {{- end }}
            {{- /* To a template, 0 is empty. */}}
            {{- if or $pool.conversationCache (eq (toString $pool.conversationCache) "0") }}
            - --conversation-cache={{ $pool.conversationCache }}
            {{- end }}
            {{- range $folder, $settings := $pool.modelFolders }}
            {{- $flag := ternary "--auto-place-dir=" "--models-dir=" ($settings.autoPlace | default false) }}
            - {{ print $flag ($settings.mountPath | default (print "/models/" $folder)) | quote }}
            {{- end }}
            {{- range $pool.allowedHosts }}
            - {{ print "--allow-host=" . | quote }}
            {{- end }}
            {{- range $pool.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_ADDRESS
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
            {{- range include "berth.agentEnv" $pool | fromYamlArray }}
            - {{ toJson . }}
            {{- end }}
          ports:
            # On the node's address, which outlives the pod. Two pools on one node would clash here, and not on its GPU.
            - { name: control, containerPort: {{ $port }}, hostPort: {{ $port }} }
            - { name: inference, containerPort: {{ add $port 1 }}, hostPort: {{ add $port 1 }} }
            - { name: metrics, containerPort: {{ add $port 2 }} }
          volumeMounts:
            - { name: enrolment, mountPath: /var/run/berth, readOnly: true }
            - { name: state, mountPath: /var/lib/berth }
            - { name: scratch, mountPath: /tmp }
            {{- if $pool.engineImage }}
            - { name: berth, mountPath: /opt/berth, readOnly: true }
            {{- end }}
            {{- range $folder, $settings := $pool.modelFolders }}
            - name: models-{{ $folder }}
              mountPath: {{ $settings.mountPath | default (print "/models/" $folder) | quote }}
              readOnly: true
              {{- with $settings.subPath }}
              subPath: {{ quote . }}
              {{- end }}
            {{- end }}
          resources: {{ toJson $pool.resources }}
          {{- include "berth.probes" $ | nindent 10 }}
          {{- if $pool.privileged }}
          securityContext: { privileged: true, readOnlyRootFilesystem: true }
          {{- else }}
          {{- include "berth.confined" $ | nindent 10 }}
          {{- end }}
      volumes:
        - {{- include "berth.enrolmentVolume" $ | nindent 10 }}
        # A folder of its own within stateDir, since own-state takes over all that is in it.
        - name: state
          hostPath: { path: {{ print $pool.stateDir "/agent" | clean | quote }}, type: DirectoryOrCreate }
        - { name: scratch, emptyDir: {} }
        {{- if $pool.engineImage }}
        - { name: berth, emptyDir: {} }
        {{- end }}
        {{- range $folder, $settings := $pool.modelFolders }}
        - {{ merge (dict "name" (print "models-" $folder)) $settings.volume | toJson }}
        {{- end }}
{{- end }}
