"""What an expert would see in a sweep's trials. Each finding needs strong evidence: silence is better than noise."""
