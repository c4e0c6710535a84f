// What the console uses of the API's answers. /openapi.json describes all of them.

/**
 * @typedef {{point_ms: number[], height_ms: number}} Coordinate
 * @typedef {{to: string, round_trip_ms: number, sent_bytes_per_s: number, capacity_bytes_per_s: number | null, full: boolean, loss_share: number}} Link
 * @typedef {{cpu_cores: number, free_cpu_cores: number, own_cpu_cores: number, links: Link[]}} NodeLoad
 * @typedef {object} Node
 * @property {string} name
 * @property {string} site
 * @property {"up" | "suspect" | "down" | "draining"} status
 * @property {string | null} address
 * @property {string[]} labels
 * @property {number} cores
 * @property {string} version
 * @property {number} instances
 * @property {number | null} last_report_age_s
 * @property {{used_bytes: number, budget_bytes: number | null, full: boolean} | null} disk
 * @property {number | null} free_memory_bytes
 * @property {number} availability
 * @property {NodeLoad | null} load
 * @property {Coordinate | null} coordinate
 */

/**
 * @typedef {{p50: number, p99: number}} Latency
 * @typedef {object} InstanceLoad
 * @property {number} records_in_per_s
 * @property {number} records_out_per_s
 * @property {number} busy_share
 * @property {number} blocked_share
 * @property {number} queued_records
 * @property {Latency | null} process_ms
 * @property {{stage: string, records_per_s: number}[]} channels
 */

/**
 * @typedef {object} Instance
 * @property {string} stage
 * @property {string} [site]
 * @property {number} index
 * @property {string} node
 * @property {string} state
 * @property {string | null} error
 * @property {number} records_in
 * @property {number} records_out
 * @property {number} rejected
 * @property {number} dropped
 * @property {number} lost
 * @property {number} journalled
 * @property {number} state_bytes
 * @property {{node: string, ready: boolean} | null} standby
 * @property {string | null} watermark_held_by
 * @property {string | null} blocked_by
 * @property {string | null} spooling_for
 * @property {string | null} connection
 * @property {string | null} device
 * @property {number | null} progress
 * @property {InstanceLoad | null} load
 * @property {{cause: string, evidence: string} | null} bottleneck
 * @property {Latency | null} latency_ms
 */

/**
 * @typedef {{number: number, stages: string[], site: string | null, leader: string, holders: string[], joining: string | null, checkpoint: number | null, waiting: string | null}} Region
 * @typedef {object} Plan
 * @property {string} name
 * @property {string} state
 * @property {string | null} reason
 * @property {number} run
 * @property {number} version
 * @property {boolean} paused
 * @property {number[]} operations
 * @property {string} guarantee
 * @property {string[]} notes
 * @property {string | null} applied_by
 * @property {string} changed_at
 * @property {string | null} started_at
 * @property {string | null} ended_at
 * @property {Instance[]} instances
 * @property {Region[]} regions
 * @property {Share[]} [sites]
 * @property {{waves: string[], wave: number, halted: string | null}} [rollout]
 */

/**
 * @typedef {{plan: string, site: string, state: string, problem: string | null, version: number | null, target_version: number, garua_version: string, backlog_records: number}} Share
 * @typedef {object} Site
 * @property {string} name
 * @property {string | null} status
 * @property {string[]} nodes
 * @property {string[]} labels
 * @property {Record<string, string>} variables
 * @property {string} garua_version
 * @property {string | null} last_contact_at
 * @property {number | null} last_contact_age_s
 * @property {{time: string, message: string} | null} last_error
 * @property {number} backlog_records
 * @property {number | null} disk_room_bytes
 * @property {number | null} disk_full_in_s
 * @property {Share[]} shares
 */

/**
 * @typedef {{name: string, type: string}} RecordField
 * @typedef {{name: string, role: "source" | "operator" | "sink", type: string, inputs: {stage: string, port: string}[], fields: RecordField[]}} Stage
 */

/**
 * @typedef {object} Operation
 * @property {number} id
 * @property {"migrate" | "drain" | "scale" | "regroup" | "change"} kind
 * @property {string} state
 * @property {string | null} error
 * @property {string} [reason]
 * @property {number} [part_of]
 * @property {string} [plan]
 * @property {string} [stage]
 * @property {number} [instance]
 * @property {string} [from]
 * @property {string} [to]
 * @property {number} [parallelism]
 * @property {number} [version]
 * @property {number} [progress]
 * @property {number} [state_bytes]
 * @property {number} [pause_ms]
 * @property {string} [node]
 * @property {number} [moved]
 * @property {{reason: string}[]} [stayed]
 * @property {number} [more_stayed]
 */

/** @typedef {{id: number, time: string, kind: string, plan: string | null, node: string | null, message: string}} ClusterEvent */

export {};
